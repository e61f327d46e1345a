"""This module draws a synthetic photo, for checks and benchmarks that have no real one."""

import cv2
import numpy as np


def scene(height: int, width: int, seed: int = 0) -> np.ndarray:
    """Return RGB with smooth regions, edges and grain, which compresses much as a photo does."""
    generator = np.random.default_rng(seed)

    def blotches(cell: float, strength: int) -> np.ndarray:
        cells = (max(int(height / cell), 2), max(int(width / cell), 2), 3 if cell > 20 else 1)
        coarse = generator.integers(-strength, strength + 1, cells).astype(np.int16)
        return np.atleast_3d(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))

    short = min(height, width)
    image = 128 + blotches(max(short / 3, 21), 80)
    for _ in range(24):
        centre = (int(generator.integers(width)), int(generator.integers(height)))
        radius = int(short * generator.uniform(0.02, 0.14))
        cv2.circle(image, centre, radius, generator.integers(20, 236, 3).tolist(), -1)
    return np.clip(image + blotches(12, 14) + blotches(2, 9), 0, 255).astype(np.uint8)
