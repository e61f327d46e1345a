"""This module decides whether two runs of a network gave the same output, apart from rounding."""

from typing import NamedTuple

import numpy as np

# Near zero, a rounding error can be as large as the value. So `per_value` divides by at least this.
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
    # The error that `whole_output` allows for each value, however small that value is.
    absolute: float = 1e-6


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
    errors = absolute_errors(expected, actual)
    if np.isinf(errors).any():
        return False
    is_finite = np.isfinite(expected)
    errors, magnitudes = errors[is_finite], np.abs(expected[is_finite])
    allowed_errors = np.maximum(tolerance.whole_output * magnitudes, tolerance.absolute)
    # The limit of 1 keeps a single value near zero from outweighing all the others.
    relative_errors = np.minimum(errors / np.maximum(magnitudes, _SMALLEST_MAGNITUDE), 1)
    return bool(
        errors.sum() <= allowed_errors.sum()
        and relative_errors.sum() <= tolerance.per_value * errors.size
    )


def absolute_errors(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return the absolute error of each value.

    Where both arrays hold NaN, or the same infinity, the error is 0. Any other NaN or infinity has
    an infinite error.
    """
    is_same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(expected - actual), nan=np.inf, posinf=np.inf)
    return np.where(is_same, 0, errors)


def finite_magnitudes(values: np.ndarray) -> np.ndarray:
    """Return the absolute values, with 0 in place of NaN and infinity.

    A tolerance that is relative to an infinite value would allow any error.
    """
    return np.where(np.isfinite(values), np.abs(values), 0)
