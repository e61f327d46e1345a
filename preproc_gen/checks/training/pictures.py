"""This module draws pictures that expose a transform whose result depends on the content.

Noise cannot do that: it has no border to trim, and is never dark or bright.
"""

from collections.abc import Iterator

import numpy as np

from preproc_gen.reference.scene import scene


def revealing_pictures() -> Iterator[tuple[str, np.ndarray]]:
    """Yield RGB pictures, each with its description for messages."""
    yield "a scene", scene(333, 500, 7)
    yield "a dim scene", scene(612, 459, 8) // 2
    yield "a very dark scene", scene(240, 320, 9) // 8
    yield "a very bright scene", 255 - scene(240, 320, 10) // 8
    yield "a grey scene", scene(320, 240, 11)[..., :1].repeat(3, axis=2)
    yield "a picture with a black border", _with_border(0)
    yield "a picture with a white border", _with_border(255)
    yield "a picture with a grey border", _with_border(128)


def fading_picture() -> np.ndarray:
    """Return RGBA that fades from opaque to transparent, with colours under all of it."""
    # The first third is opaque, the middle third fades, and the last third is transparent.
    opacity = np.linspace(2 * 255, -255, 320).clip(0, 255).astype(np.uint8)
    return np.dstack([scene(240, 320, 12), np.tile(opacity, (240, 1))])


def _with_border(level: int) -> np.ndarray:
    picture = np.full((300, 420, 3), level, np.uint8)
    picture[40:190, 90:300] = scene(150, 210, 3)
    return picture
