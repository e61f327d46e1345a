"""This module compares the output tensors of one image, for each kind of result."""

from collections.abc import Callable
from difflib import SequenceMatcher

import numpy as np

from preproc_gen.checks.agreement.boxes import detection_agreement
from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.protocol import tensors
from preproc_gen.protocol.transport import Tensors


def compare_results(
    kind: str, expected: Tensors, actual: Tensors, score_threshold: float, tolerance: float
) -> Agreement:
    """Compare two results of the given kind, whose scores may differ by `tolerance`.

    `score_threshold` is the threshold that was applied to both results. Only boxes use it.
    """
    if kind == "boxes":
        return detection_agreement(expected, actual, score_threshold, tolerance)
    return _COMPARISONS[kind](expected, actual, tolerance)


def _compare_classes(expected: Tensors, actual: Tensors, tolerance: float) -> Agreement:
    scores, expected_scores = actual[tensors.SCORES], expected[tensors.SCORES]
    if scores.shape != expected_scores.shape:
        return Agreement(0, len(expected_scores))
    score_by_class = dict(zip(expected[tensors.CLASSES], expected_scores, strict=True))
    # A class that is not in the expected top k is compared with the lowest expected score. So it
    # may enter the top k only in place of a class that scores about the same.
    same_class_scores = np.array(
        [score_by_class.get(number, expected_scores[-1]) for number in actual[tensors.CLASSES]]
    )
    errors_by_class = np.abs(scores - same_class_scores)
    errors_by_rank = np.abs(scores - expected_scores)
    is_close = np.maximum(errors_by_class, errors_by_rank) <= tolerance
    return Agreement(int(is_close.sum()), int((~is_close).sum()))


def _compare_vectors(expected: Tensors, actual: Tensors, tolerance: float) -> Agreement:
    return _compare_finite(expected[tensors.VECTOR], actual[tensors.VECTOR], tolerance)


def _compare_class_maps(expected: Tensors, actual: Tensors, tolerance: float) -> Agreement:
    expected_map, actual_map = expected[tensors.CLASS_MAP], actual[tensors.CLASS_MAP]
    if expected_map.shape != actual_map.shape:
        return Agreement.from_verdict(False)
    return Agreement.from_verdict(bool(np.mean(expected_map != actual_map) <= tolerance))


def _compare_depth_maps(expected: Tensors, actual: Tensors, tolerance: float) -> Agreement:
    return _compare_finite(expected[tensors.DEPTH_MAP], actual[tensors.DEPTH_MAP], tolerance)


def _compare_finite(expected: np.ndarray, actual: np.ndarray, tolerance: float) -> Agreement:
    """Compare two arrays in which a NaN or an infinity is a fault, even if both have it."""
    if not np.isfinite(actual).all():
        return Agreement.from_verdict(False)
    return Agreement.from_arrays(expected, actual, tolerance)


def _compare_text(expected: Tensors, actual: Tensors, tolerance: float) -> Agreement:
    expected_text = b"".join(expected[tensors.TEXTS]).decode()
    actual_text = b"".join(actual[tensors.TEXTS]).decode()
    best_score = max(result[tensors.SCORES].max(initial=0) for result in (expected, actual))
    # Text with a low score changes with the smallest change in the pixels.
    is_uncertain = best_score < 0.5 + 4 * tolerance
    if expected_text == actual_text or is_uncertain:
        return Agreement.from_verdict(True)
    similarity = SequenceMatcher(None, expected_text, actual_text).ratio()
    return Agreement.from_verdict(similarity >= 1 - 2 * tolerance)


def _compare_keypoints(expected: Tensors, actual: Tensors, tolerance: float) -> Agreement:
    expected_points, actual_points = expected[tensors.KEYPOINTS], actual[tensors.KEYPOINTS]
    if expected_points.shape != actual_points.shape:
        return Agreement.from_verdict(False)
    object_size = np.ptp(expected_points[:, :2], axis=0).max()
    distances = np.linalg.norm(expected_points[:, :2] - actual_points[:, :2], axis=1)
    is_near = distances <= tolerance * object_size + 0.01
    scores_agree = np.allclose(
        expected_points[:, 2], actual_points[:, 2], rtol=tolerance, atol=tolerance
    )
    # Where a heat map has two peaks of similar height, a point may jump from one to the other.
    min_near_fraction = 0.9 - 4 * tolerance
    return Agreement.from_verdict(bool(scores_agree and is_near.mean() >= min_near_fraction))


_COMPARISONS: dict[str, Callable[[Tensors, Tensors, float], Agreement]] = {
    "classes": _compare_classes,
    "vectors": _compare_vectors,
    "segments": _compare_class_maps,
    "depth": _compare_depth_maps,
    "text": _compare_text,
    "points": _compare_keypoints,
}
