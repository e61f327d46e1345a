"""This module decides whether two pipelines describe an object, or an array, in the same way.

The tolerances are wide on purpose. They accept another precision or a retrained model, and they
reject a result that a user would call different. `verify` has the strict ones, in `agreement`.
"""

import cv2
import numpy as np

from preproc_gen.checks.agreement.boxes import box_overlaps
from preproc_gen.protocol.masks import PackedMask

# Two boxes of one class are the same object if their intersection over union (IoU) reaches this.
BOX_IOU = 0.5
# Masks and rotated boxes need a higher IoU, because merely filling the same box often gives 0.5.
OUTLINE_IOU = 0.75
# A keypoint may move by this fraction of its object's longer side.
KEYPOINT_DISTANCE = 0.1
# An array's error may be this fraction of the variation in its values.
ARRAY_ERROR = 0.25
# An error below this fraction of the values themselves is always taken for rounding.
ROUNDING_ERROR = 0.01
# In an output of whole numbers, such as ids, this fraction of the values must be equal.
_MIN_EQUAL_FRACTION = 0.9


def match_boxes(
    baseline_boxes: np.ndarray,
    baseline_classes: np.ndarray,
    candidate_boxes: np.ndarray,
    candidate_classes: np.ndarray,
) -> list[tuple[int, int]]:
    """Return pairs of indices of boxes that show the same object. No box is used twice."""
    pairs = []
    is_unmatched = np.ones(len(candidate_boxes), bool)
    for index, box in enumerate(baseline_boxes):
        choices = np.flatnonzero(is_unmatched & (candidate_classes == baseline_classes[index]))
        overlaps = box_overlaps(box, candidate_boxes[choices])[0]
        if overlaps.max(initial=0) >= BOX_IOU:
            partner = int(choices[overlaps.argmax()])
            is_unmatched[partner] = False
            pairs.append((index, partner))
    return pairs


def scores_agree(baseline: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """Return, for each pair of scores, whether neither is more than twice the other."""
    larger = np.maximum(np.abs(baseline), np.abs(candidate))
    return np.abs(baseline - candidate) <= larger / 2


def masks_agree(baseline: PackedMask, candidate: PackedMask) -> bool:
    """Return whether two instance masks cover nearly the same pixels."""
    first, second = baseline.expanded(), candidate.expanded()
    if first.shape != second.shape:
        return False
    return np.count_nonzero(first & second) >= OUTLINE_IOU * np.count_nonzero(first | second)


def rotated_boxes_agree(baseline: np.ndarray, candidate: np.ndarray) -> bool:
    """Return whether two boxes, each given as four corners, cover nearly the same area."""
    # OpenCV's intersection is unreliable for edges that coincide, so test for that case first.
    if np.allclose(baseline, candidate, rtol=0, atol=0.1):
        return True
    first, second = baseline.astype(np.float32), candidate.astype(np.float32)
    shared, _ = cv2.intersectConvexConvex(first, second)
    union = cv2.contourArea(first) + cv2.contourArea(second) - shared
    return bool(union > 0 and shared >= OUTLINE_IOU * union)


def count_keypoints(baseline: np.ndarray, candidate: np.ndarray, size: float) -> tuple[int, int]:
    """Return how many of an object's keypoints agree, and how many were compared.

    Each row holds x, y and a score. `size` is the object's longer side, in pixels.
    """
    if baseline.shape != candidate.shape:
        return 0, max(len(baseline), len(candidate))
    # The position of a point that neither model sees is arbitrary, so only points with at least
    # half the best score count. If the scores are negative, `min` still keeps the best point.
    scores = np.maximum(baseline[:, 2], candidate[:, 2])
    best_score = scores.max()
    is_visible = scores >= min(best_score, best_score / 2)
    distances = np.linalg.norm(baseline[:, :2] - candidate[:, :2], axis=1)
    is_near = distances <= max(KEYPOINT_DISTANCE * size, 1)
    agrees = is_visible & is_near & scores_agree(baseline[:, 2], candidate[:, 2])
    return int(agrees.sum()), int(is_visible.sum())


def arrays_agree(baseline: np.ndarray, candidate: np.ndarray) -> bool:
    """Return whether two arrays differ by little, compared with the variation in the baseline.

    The error is not measured against the values themselves. A model that returns only their
    average would then pass.
    """
    if baseline.shape != candidate.shape:
        return False
    values = baseline.astype(np.float64)
    error = np.linalg.norm(values - candidate)
    variation = np.linalg.norm(values - values.mean())
    return bool(error <= max(ARRAY_ERROR * variation, ROUNDING_ERROR * np.linalg.norm(values)))


def raw_outputs_agree(baseline: np.ndarray, candidate: np.ndarray) -> bool:
    """Return whether two output tensors of unknown meaning agree."""
    if baseline.shape != candidate.shape:
        return False
    if baseline.dtype.kind != "f" or candidate.dtype.kind != "f":
        return bool(np.mean(baseline == candidate) >= _MIN_EQUAL_FRACTION)
    if not arrays_agree(baseline, candidate):
        return False
    baseline, candidate = np.squeeze(baseline), np.squeeze(candidate)
    if baseline.ndim < 2:
        return True
    # A detector's table mixes coordinates in the hundreds with scores below 1. The coordinates
    # would hide any error in the scores, so each channel along the shortest axis must agree too.
    axis = int(np.argmin(baseline.shape))
    negligible = ROUNDING_ERROR * min(float(np.abs(baseline).max()), 1)
    channels = zip(np.moveaxis(baseline, axis, 0), np.moveaxis(candidate, axis, 0), strict=True)
    return all(
        np.abs(first - second).max() <= negligible or arrays_agree(first, second)
        for first, second in channels
    )
