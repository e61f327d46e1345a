"""This module applies `decode.alpha` to RGBA pixels, in plain floating-point arithmetic."""

import numpy as np

from preproc_gen.spec.preprocess import Alpha


def flatten(rgba: np.ndarray, alpha: Alpha | None) -> np.ndarray:
    """Return RGB of the same type: with alpha dropped, or composited onto a background."""
    rgb = rgba[..., :3]
    if alpha is None or alpha in ("drop", "refuse"):
        return rgb
    colour = _contrasting_level(rgba) if alpha == "contrast" else alpha
    max_value = np.iinfo(rgba.dtype).max
    background = np.multiply(colour, max_value / 255)
    opacity = rgba[..., 3:] / max_value
    return np.rint(rgb * opacity + background * (1 - opacity)).astype(rgba.dtype)


def _contrasting_level(rgba: np.ndarray) -> int:
    """Return the background that the visible content resembles least: white, black or grey."""
    rgb = rgba[..., :3].astype(int)
    if rgba.dtype == np.uint16:
        rgb //= 256
    red, green, blue = np.moveaxis(rgb, 2, 0)
    brightness = (299 * red + 587 * green + 114 * blue) // 1000

    def resemblance(level: int) -> int:
        """Sum how near each pixel's brightness is to this level, weighted by its alpha."""
        nearness = (127 - abs(brightness - level)).clip(min=0)
        return int((rgba[..., 3] * nearness).sum())

    # At a tie, the earlier level wins.
    return min((255, 0, 128), key=resemblance)
