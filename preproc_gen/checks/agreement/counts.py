"""This module defines the outcome of comparing two results."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Agreement:
    """Counts the objects, classes or arrays that two results do and do not have in common."""

    matched: int
    unmatched: int

    @classmethod
    def from_verdict(cls, agrees: bool) -> "Agreement":
        """Count a result that can only agree or differ as a whole."""
        return cls(matched=int(agrees), unmatched=int(not agrees))

    @classmethod
    def from_arrays(cls, expected: np.ndarray, actual: np.ndarray, tolerance: float) -> "Agreement":
        """Compare two arrays. The tolerance is relative to the L2 norm of the expected one."""
        if expected.shape != actual.shape:
            return cls.from_verdict(False)
        error = np.linalg.norm(absolute_errors(expected, actual))
        allowed_error = tolerance * np.linalg.norm(finite_magnitudes(expected))
        return cls.from_verdict(bool(error <= allowed_error))


def absolute_errors(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return each value's error. That of a NaN or an infinity is 0 if both arrays have it there.

    If only one of them has it, the error is infinite.
    """
    is_same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(expected - actual), nan=np.inf, posinf=np.inf)
    return np.where(is_same, 0, errors)


def finite_magnitudes(values: np.ndarray) -> np.ndarray:
    """Return absolute values, with 0 for NaN and infinity, which would make any error pass."""
    return np.where(np.isfinite(values), np.abs(values), 0)
