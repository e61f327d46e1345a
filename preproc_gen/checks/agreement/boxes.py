"""Whether two sets of detections are the same objects."""

import numpy as np

from preproc_gen.checks.agreement.counts import Agreement
from preproc_gen.protocol.results import Detections, detections_in
from preproc_gen.runtime.operation import Tensors

# When scores move a little, suppression may keep a box's near twin instead.
_SAME, _TWIN = 0.9, 0.5


def detection_agreement(
    expected: Tensors, actual: Tensors, floor: float, tolerance: float
) -> Agreement:
    # A box near the threshold may come and go.
    confident = min(floor + 2 * tolerance, max(0.9, floor + tolerance))
    ours, theirs = detections_in(expected), detections_in(actual)
    forward = _best_likeness(ours, theirs, confident, tolerance)
    backward = _best_likeness(theirs, ours, confident, tolerance)
    # Twins are rare, so most must be the very same. On the same pixels, all must.
    twins_allowed = 1 + len(forward) // 4 if tolerance > 0.01 else len(forward) // 20
    needed = _TWIN if np.sum(forward < _SAME) <= twins_allowed else _SAME
    missing = np.sum(forward < needed) + np.sum(backward < _TWIN)
    return Agreement(int(np.sum(forward >= needed)), int(missing))


def _best_likeness(
    first: Detections, second: Detections, confident: float, tolerance: float
) -> np.ndarray:
    """For each confident detection, how like it is to the nearest of its class and score."""
    alike = first.classes[:, None] == second.classes
    alike &= np.abs(first.scores[:, None] - second.scores) <= tolerance
    overlaps = box_overlaps(first.boxes, second.boxes) * alike
    likeness = []
    for index in np.flatnonzero(first.scores >= confident):
        best = overlaps[index].max(initial=0)
        rivals = np.flatnonzero((overlaps[index] >= best - 0.01) & (overlaps[index] > 0))[:8]
        shapes = [_shape_likeness(first, index, second, other) for other in rivals]
        likeness.append(min(best, max(shapes, default=0)))
    return np.array(likeness)


def box_overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    def area(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        # Sides count from 1, so that a box clipped to a line still matches itself.
        return (ends - starts + 1).clip(0).prod(axis=-1)

    start, end = np.sort(boxes.reshape(-1, 1, 2, 2), axis=2).transpose(2, 0, 1, 3)
    other_start, other_end = np.sort(others.reshape(-1, 2, 2), axis=1).transpose(1, 0, 2)
    shared = area(np.maximum(start, other_start), np.minimum(end, other_end))
    return shared / (area(start, end) + area(other_start, other_end) - shared)


def _shape_likeness(first: Detections, index: int, second: Detections, other: int) -> float:
    """Of the masks, keypoints or corners, from 0 to 1 and measured against the box."""
    sides = np.abs(first.boxes[index, 2:] - first.boxes[index, :2]) + 1
    if first.packed_masks is not None and second.packed_masks is not None:
        ours, theirs = first.packed_masks[index].expanded(), second.packed_masks[other].expanded()
        return 1 - np.count_nonzero(ours != theirs) / sides.prod()
    if first.keypoints is not None and second.keypoints is not None:
        errors = first.keypoints[index] - second.keypoints[other]
        distance = np.hypot(errors[:, 0], errors[:, 1]).mean() / np.hypot(*sides)
        return 1 - max(2 * distance, np.abs(errors[:, 2]).mean())
    if first.corners is not None and second.corners is not None:
        distances = np.linalg.norm(first.corners[index, :, None] - second.corners[other], axis=2)
        return 1 - 2 * distances.min(axis=1).mean() / np.hypot(*sides)
    kinds = ("packed_masks", "keypoints", "corners")
    return float(all(getattr(each, kind) is None for each in (first, second) for kind in kinds))
