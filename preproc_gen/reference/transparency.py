"""This module applies `decode.alpha` to RGBA pixels, in plain floating-point arithmetic."""

import numpy as np

from preproc_gen.spec.preprocess import Alpha


def flatten(rgba: np.ndarray, alpha: Alpha | None) -> np.ndarray:
    """Return RGB of the same type: with alpha dropped, or composited onto a background."""
    rgb, opacity, opaque = rgba[..., :3], rgba[..., 3:], np.iinfo(rgba.dtype).max
    if alpha is None or alpha in ("drop", "refuse"):
        return rgb
    colour = _contrasting_level(rgba) if alpha == "contrast" else alpha
    background = np.multiply(colour, opaque / 255)
    share = opacity / opaque
    return np.rint(rgb * share + background * (1 - share)).astype(rgba.dtype)


def _contrasting_level(rgba: np.ndarray) -> int:
    """Return white, black or grey: the first that the visible content resembles least."""
    red, green, blue = np.moveaxis(rgba[..., :3].astype(int) // 256 ** (rgba.itemsize - 1), 2, 0)
    brightness = (299 * red + 587 * green + 114 * blue) // 1000
    resemblance = {
        level: int((rgba[..., 3] * (127 - abs(brightness - level)).clip(min=0)).sum())
        for level in (255, 0, 128)
    }
    return min(resemblance, key=resemblance.__getitem__)
