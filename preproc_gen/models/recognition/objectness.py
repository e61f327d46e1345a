"""This module tells whether a YOLO head has an objectness score before its class scores.

The shapes cannot tell: [8400, 84] is a transposed YOLOv8 with 80 classes, or a YOLOv6 or YOLOX with
objectness and 79 classes. The values can, because most candidates lie on the background.

- With objectness, the class scores are trained only on objects. On the background they stay well
  above 0, and the objectness is near 0. YOLOv6 has no real objectness, and fills the column with 1.
- Without it, every class score is near 0 on the background, and an object raises only one of them.
"""

from enum import Enum, auto

import numpy as np

# On the probe images, the best class score of YOLOX-nano's typical candidate is 0.15.
_BACKGROUND_LIMIT = 0.02
# Even an untrained head with objectness has class scores above this.
_NEAR_ZERO = 0.002
_OBJECT_SCORE = 0.1
_MIN_CANDIDATES_FOR_MEDIANS = 100


class Objectness(Enum):
    """Says how strongly the values suggest that the first score is an objectness."""

    CERTAIN = auto()
    LIKELY = auto()
    UNKNOWN = auto()
    ABSENT = auto()


def find_objectness(scores: np.ndarray) -> Objectness:
    """Judge the [columns, candidates] of scores that follow the boxes, from all probe images."""
    if len(scores) < 2 or not scores.any():
        return Objectness.UNKNOWN
    first_scores, other_scores = scores[0], scores[1:]
    best_others = other_scores.max(axis=0)
    background_level = np.median(best_others)

    if scores.shape[1] >= _MIN_CANDIDATES_FOR_MEDIANS:
        if first_scores.min() > 0.99:
            return Objectness.CERTAIN
        typical_class = np.quantile(np.median(other_scores, axis=1), 0.5, method="lower")
        if background_level > _BACKGROUND_LIMIT and typical_class > 5 * np.median(first_scores):
            return Objectness.CERTAIN

    first_is_high, other_is_high = first_scores > _OBJECT_SCORE, best_others > _OBJECT_SCORE
    both_high = np.sum(first_is_high & other_is_high)
    if background_level > _BACKGROUND_LIMIT:
        # One lit column, such as an angle, hides what the others do.
        return Objectness.UNKNOWN
    one_high = np.sum(first_is_high != other_is_high)
    if both_high and both_high >= one_high:
        return Objectness.LIKELY
    if one_high or background_level < _NEAR_ZERO:
        return Objectness.ABSENT
    return Objectness.UNKNOWN
