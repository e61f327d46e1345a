"""This module defines the outcome of comparing two results."""

from dataclasses import dataclass

import numpy as np

from preproc_gen.models.similar_outputs import absolute_errors, finite_magnitudes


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
