"""This module samples a map by bilinear interpolation, one axis at a time."""

import numpy as np


def _neighbours(positions: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices before and after each position, and the weight of the one after."""
    before = positions.astype(np.intp)
    after = np.minimum(before + 1, length - 1)
    return before, after, (positions - before).astype(np.float32)


def interpolate(values: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """Return the values at these fractional positions along `axis`, which is -1 or -2."""
    before, after, weights = _neighbours(positions, values.shape[axis])
    result, difference = values.take(before, axis), values.take(after, axis)
    # These steps work in place, because the result may be as large as the source image.
    difference -= result
    difference *= weights if axis == -1 else weights[:, None]
    result += difference
    return result
