"""This module decides whether two sets of detections hold the same objects."""

import numpy as np

from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.protocol.replies import detections_in
from preproc_gen.protocol.results import Detections
from preproc_gen.runtime.operation import Tensors

# Two detections count as the same if their similarity, from 0 to 1, is at least this.
_SAME_BOX_SIMILARITY = 0.9
# A detector proposes several overlapping boxes for an object. When the scores move a little, NMS
# may keep a neighbouring one instead, which has at least this similarity.
_NEIGHBOUR_SIMILARITY = 0.5
# Masks are slow to compare, so only this many boxes with equally good overlaps are tried.
_MAX_CANDIDATES = 8


def detection_agreement(
    expected: Tensors, actual: Tensors, score_threshold: float, tolerance: float
) -> Agreement:
    """Count the detections that both results hold, and those that only one holds.

    `score_threshold` was applied to both results, and their scores may differ by `tolerance`.
    """
    # A box whose score is near the threshold may be in one result only, so it is not counted.
    # The margin is two tolerances. Above a score of 0.9 it shrinks to one, so that boxes remain.
    highest_cutoff = max(0.9, score_threshold + tolerance)
    confident_score = min(score_threshold + 2 * tolerance, highest_cutoff)
    expected_objects, actual_objects = detections_in(expected), detections_in(actual)
    expected_similarities = _best_similarities(
        expected_objects, actual_objects, confident_score, tolerance
    )
    actual_similarities = _best_similarities(
        actual_objects, expected_objects, confident_score, tolerance
    )

    needed_similarity = _needed_similarity(expected_similarities, tolerance)
    matched = np.sum(expected_similarities >= needed_similarity)
    missing = np.sum(expected_similarities < needed_similarity)
    unexpected = np.sum(actual_similarities < _NEIGHBOUR_SIMILARITY)
    return Agreement(int(matched), int(missing + unexpected))


def _needed_similarity(similarities: np.ndarray, tolerance: float) -> float:
    """Return the similarity that a match needs. Neighbouring boxes pass only if they are few."""
    # NMS rarely keeps a neighbour, and almost never when both networks saw the same pixels.
    saw_same_pixels = tolerance <= 0.01
    box_count = len(similarities)
    neighbours_allowed = box_count // 20 if saw_same_pixels else 1 + box_count // 4
    if np.sum(similarities < _SAME_BOX_SIMILARITY) <= neighbours_allowed:
        return _NEIGHBOUR_SIMILARITY
    return _SAME_BOX_SIMILARITY


def box_overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each xyxy box (rows) with each other box (columns)."""

    def area(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        # Each side gets one more pixel, so that a box clipped to a line still matches itself.
        return (ends - starts + 1).clip(0).prod(axis=-1)

    # Sorting puts the top left corner first. The extra axis pairs each box with each other box.
    corners = np.sort(boxes.reshape(-1, 1, 2, 2), axis=2)
    other_corners = np.sort(others.reshape(-1, 2, 2), axis=1)
    start, end = corners[:, :, 0], corners[:, :, 1]
    other_start, other_end = other_corners[:, 0], other_corners[:, 1]
    shared = area(np.maximum(start, other_start), np.minimum(end, other_end))
    return shared / (area(start, end) + area(other_start, other_end) - shared)


def _best_similarities(
    first: Detections, second: Detections, confident_score: float, tolerance: float
) -> np.ndarray:
    """Return, for each confident detection in `first`, its similarity to its best match.

    A match has the same class and about the same score. The similarity runs from 0 to 1.
    """
    can_match = first.classes[:, None] == second.classes
    can_match &= np.abs(first.scores[:, None] - second.scores) <= tolerance
    overlaps = box_overlaps(first.boxes, second.boxes) * can_match
    similarities = []
    for index in np.flatnonzero(first.scores >= confident_score):
        best_overlap = overlaps[index].max(initial=0)
        # Several objects can share a box and differ only in their masks or keypoints.
        is_candidate = (overlaps[index] >= best_overlap - 0.01) & (overlaps[index] > 0)
        shape_similarities = [
            _shape_similarity(first, index, second, second_index)
            for second_index in np.flatnonzero(is_candidate)[:_MAX_CANDIDATES]
        ]
        similarities.append(min(best_overlap, max(shape_similarities, default=0)))
    return np.array(similarities)


def _shape_similarity(
    first: Detections, first_index: int, second: Detections, second_index: int
) -> float:
    """Return how similar two objects' masks, keypoints or corners are, relative to the box."""
    sides = np.abs(first.boxes[first_index, 2:] - first.boxes[first_index, :2]) + 1
    diagonal = np.hypot(*sides)
    if first.packed_masks is not None and second.packed_masks is not None:
        first_mask = first.packed_masks[first_index].expanded()
        second_mask = second.packed_masks[second_index].expanded()
        return 1 - np.count_nonzero(first_mask != second_mask) / sides.prod()
    if first.keypoints is not None and second.keypoints is not None:
        errors = first.keypoints[first_index] - second.keypoints[second_index]
        distance = np.hypot(errors[:, 0], errors[:, 1]).mean() / diagonal
        score_error = np.abs(errors[:, 2]).mean()
        return 1 - max(2 * distance, score_error)
    if first.corners is not None and second.corners is not None:
        # The same rectangle may begin at another corner, so each corner takes its nearest.
        distances = np.linalg.norm(
            first.corners[first_index, :, None] - second.corners[second_index], axis=2
        )
        return 1 - 2 * distances.min(axis=1).mean() / diagonal
    # Plain boxes have no shape to differ in. A shape that only one side has is a difference.
    return 0.0 if _has_shapes(first) or _has_shapes(second) else 1.0


def _has_shapes(detections: Detections) -> bool:
    shapes = (detections.packed_masks, detections.keypoints, detections.corners)
    return any(shape is not None for shape in shapes)
