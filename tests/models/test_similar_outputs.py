"""Two runs of a network may differ by rounding, and by nothing else."""

import numpy as np
import pytest

from preproc_gen.models.feeding import is_unchanged_by_batching
from preproc_gen.models.similar_outputs import Tolerance, are_similar

TOLERANCE = Tolerance(whole_output=1e-3, per_value=1e-2)


def detections(seed):
    """Return 300 rows that each have four coordinates and two low scores."""
    random = np.random.default_rng(seed)
    return np.hstack([random.uniform(0, 640, (300, 4)), random.uniform(0, 0.2, (300, 2))])


@pytest.mark.parametrize("seed", range(5))
def test_rounding_passes_and_row_order_matters_only_when_asked(seed):
    expected = detections(seed)
    rounded = expected.astype(np.float16)
    assert are_similar(rounded, expected, TOLERANCE)
    assert not are_similar(rounded[::-1], expected, TOLERANCE)
    assert are_similar(rounded[::-1], expected, TOLERANCE, any_order=True)


@pytest.mark.parametrize("any_order", [False, True])
def test_wrong_scores_are_not_hidden_by_large_coordinates(any_order):
    expected = detections(0)
    halved_scores = expected * [1, 1, 1, 1, 0.5, 0.5]
    assert not are_similar(halved_scores, expected, TOLERANCE, any_order)
    assert not is_unchanged_by_batching(halved_scores, expected)


def test_many_tiny_probabilities_do_not_hide_a_wrong_best_class():
    expected = np.append(0.9, np.full(21_000, 0.1 / 21_000))
    halved_best = np.append(0.45, expected[1:])
    assert not are_similar(halved_best, expected, Tolerance(whole_output=0.05, per_value=0.1))


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_a_value_that_is_not_finite_hides_no_other_error(special):
    expected = np.array([special, 1, 2])
    assert are_similar(expected.copy(), expected, TOLERANCE)
    assert not are_similar(np.array([special, 1, 3]), expected, TOLERANCE)
    assert not are_similar(np.array([0, 1, 2]), expected, TOLERANCE)


def test_empty_outputs_are_similar_only_in_the_same_shape():
    assert are_similar(np.zeros((0, 6)), np.zeros((0, 6)), TOLERANCE)
    assert not are_similar(np.zeros((0, 6)), np.zeros((1, 6)), TOLERANCE)
