"""This module decides whether two sets of detections hold the same objects."""

import numpy as np

from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.protocol.replies import detections_in
from preproc_gen.protocol.results import Detections
from preproc_gen.runtime.operation import Tensors

# Two detections are the same from this similarity on.
_SAME = 0.9
# A detector proposes several overlapping boxes for an object. When the scores move a little, NMS
# may keep a neighbouring one instead, which has at least this similarity.
_NEIGHBOUR = 0.5
# The shapes of at most this many equally good boxes are compared, because masks are slow.
_MOST_CANDIDATES = 8


def detection_agreement(
    expected: Tensors, actual: Tensors, score_threshold: float, tolerance: float
) -> Agreement:
    """Count the detections that both results hold, and those that only one holds.

    `score_threshold` was applied to both results, and their scores may differ by `tolerance`.
    """
    # A box whose score is near the threshold may be in one result only, so it is not counted.
    confident_score = min(score_threshold + 2 * tolerance, max(0.9, score_threshold + tolerance))
    expected_objects, actual_objects = detections_in(expected), detections_in(actual)
    forward = _best_similarities(expected_objects, actual_objects, confident_score, tolerance)
    backward = _best_similarities(actual_objects, expected_objects, confident_score, tolerance)

    # NMS rarely keeps a neighbour, and almost never when both networks saw the same pixels.
    saw_same_pixels = tolerance <= 0.01
    neighbours_allowed = len(forward) // 20 if saw_same_pixels else 1 + len(forward) // 4
    needed_similarity = _NEIGHBOUR if np.sum(forward < _SAME) <= neighbours_allowed else _SAME
    unmatched = np.sum(forward < needed_similarity) + np.sum(backward < _NEIGHBOUR)
    return Agreement(int(np.sum(forward >= needed_similarity)), int(unmatched))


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
            _shape_similarity(first, index, second, other)
            for other in np.flatnonzero(is_candidate)[:_MOST_CANDIDATES]
        ]
        similarities.append(min(best_overlap, max(shape_similarities, default=0)))
    return np.array(similarities)


def _shape_similarity(first: Detections, index: int, second: Detections, other: int) -> float:
    """Return how similar two objects' masks, keypoints or corners are, relative to the box."""
    sides = np.abs(first.boxes[index, 2:] - first.boxes[index, :2]) + 1
    diagonal = np.hypot(*sides)
    if first.packed_masks is not None and second.packed_masks is not None:
        differs = first.packed_masks[index].expanded() != second.packed_masks[other].expanded()
        return 1 - np.count_nonzero(differs) / sides.prod()
    if first.keypoints is not None and second.keypoints is not None:
        errors = first.keypoints[index] - second.keypoints[other]
        distance = np.hypot(errors[:, 0], errors[:, 1]).mean() / diagonal
        score_error = np.abs(errors[:, 2]).mean()
        return 1 - max(2 * distance, score_error)
    if first.corners is not None and second.corners is not None:
        # The same rectangle may begin at another corner, so each corner takes its nearest.
        distances = np.linalg.norm(first.corners[index, :, None] - second.corners[other], axis=2)
        return 1 - 2 * distances.min(axis=1).mean() / diagonal
    # Plain boxes have no shape to differ in. A shape that only one side has is a difference.
    return 0.0 if _has_shapes(first) or _has_shapes(second) else 1.0


def _has_shapes(detections: Detections) -> bool:
    shapes = (detections.packed_masks, detections.keypoints, detections.corners)
    return any(shape is not None for shape in shapes)
