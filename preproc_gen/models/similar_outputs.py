"""This module decides whether two runs of a network gave the same output, apart from rounding."""

from typing import NamedTuple

import numpy as np

# Rounding can change all of a value that is near zero, so no magnitude counts as less than this.
_SMALLEST_MAGNITUDE = 1e-3


class Tolerance(NamedTuple):
    """Holds two limits on an output's relative error. The output must meet both.

    The first limit alone would miss wrong scores beside box coordinates, which are hundreds of
    times larger.
    """

    # The sum of the errors, divided by the sum of the magnitudes.
    whole_output: float
    # The mean of each value's error divided by that value's own magnitude.
    per_value: float


def are_similar(
    actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance, any_order: bool = False
) -> bool:
    """Return whether two outputs have the same shape, and values within the tolerance.

    NaN and infinite values must be the same in both. With `any_order`, the values are sorted first.
    """
    if actual.shape != expected.shape:
        return False
    actual, expected = actual.astype(float).ravel(), expected.astype(float).ravel()
    if any_order:
        actual, expected = np.sort(actual), np.sort(expected)
    is_finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
        return False
    actual, expected = actual[is_finite], expected[is_finite]
    errors = np.abs(actual - expected)
    magnitudes = np.maximum(np.abs(expected), _SMALLEST_MAGNITUDE)
    # The limit of 1 keeps a single value near zero from outweighing all the others.
    relative_errors = np.minimum(errors / magnitudes, 1)
    return bool(
        errors.sum() <= tolerance.whole_output * magnitudes.sum()
        and relative_errors.sum() <= tolerance.per_value * errors.size
    )
