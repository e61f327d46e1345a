"""This module draws a synthetic photo, for checks and benchmarks that have no real one."""

import cv2
import numpy as np


def scene(height: int, width: int, seed: int = 0) -> np.ndarray:
    """Return RGB with smooth regions, edges and grain, which compresses much as a photo does."""
    generator = np.random.default_rng(seed)

    def blotches(size: float, strength: int, channels: int) -> np.ndarray:
        """Return smooth noise, with blotches `size` pixels wide and values up to `strength`."""
        shape = (max(int(height / size), 2), max(int(width / size), 2), channels)
        coarse = generator.integers(-strength, strength + 1, shape).astype(np.int16)
        return np.atleast_3d(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))

    short_side = min(height, width)
    image = 128 + blotches(size=max(short_side / 3, 21), strength=80, channels=3)
    # The discs give the picture sharp edges.
    for _ in range(24):
        centre = (int(generator.integers(width)), int(generator.integers(height)))
        radius = int(short_side * generator.uniform(0.02, 0.14))
        colour = generator.integers(20, 236, 3).tolist()
        cv2.circle(image, centre, radius, colour, cv2.FILLED)
    texture = blotches(size=12, strength=14, channels=1)
    grain = blotches(size=2, strength=9, channels=1)
    return np.clip(image + texture + grain, 0, 255).astype(np.uint8)
