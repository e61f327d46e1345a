"""Pictures that give away a transform which looks at what it is given. Noise hides that."""

from collections.abc import Iterator

import numpy as np

from preproc_gen.reference.scene import scene


def _framed(level: int) -> np.ndarray:
    picture = np.full((300, 420, 3), level, np.uint8)
    picture[40:190, 90:300] = scene(150, 210, 3)
    return picture


def telling_pictures() -> Iterator[tuple[str, np.ndarray]]:
    yield "a scene", scene(333, 500, 7)
    yield "a dim scene", scene(612, 459, 8) // 2
    yield "a very dark scene", scene(240, 320, 9) // 8
    yield "a very bright scene", 255 - scene(240, 320, 10) // 8
    yield "a grey scene", scene(320, 240, 11)[..., :1].repeat(3, axis=2)
    yield "a picture with a black border", _framed(0)
    yield "a picture with a white border", _framed(255)
    yield "a picture with a grey border", _framed(128)


def half_transparent() -> np.ndarray:
    """RGBA, with colours under the transparent half too."""
    picture = np.dstack([scene(240, 320, 12), np.full((240, 320), 255, np.uint8)])
    picture[:, 160:, 3] = 0
    return picture
