"""This module turns pixels upright by their EXIF or TIFF orientation."""

import numpy as np

ORIENTATION_TAG = 0x0112


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Return a view of the pixels that undoes an orientation from 2 to 8. Others change nothing."""
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    return pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
