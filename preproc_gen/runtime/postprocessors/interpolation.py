"""Bilinear sampling of a map, one axis at a time."""

import numpy as np


def neighbours(positions: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells before and after each position, and the weight of the second."""
    before = positions.astype(np.intp)
    return before, np.minimum(before + 1, length - 1), (positions - before).astype(np.float32)


def sampled(values: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """`axis` is -1 or -2."""
    before, after, weight = neighbours(positions, values.shape[axis])
    result, step = values.take(before, axis), values.take(after, axis)
    step -= result
    step *= weight if axis == -1 else weight[:, None]
    result += step
    return result
