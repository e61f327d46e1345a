"""This module tells whether a YOLO head has an objectness score before its class scores.

The shapes cannot tell: [8400, 84] is a transposed YOLOv8 with 80 classes, or a YOLOv6 or YOLOX with
objectness and 79 classes. The values can, because most candidates lie on the background.

- With objectness, the class scores are trained only on objects. On the background they stay well
  above 0, and the objectness is near 0. YOLOv6 has no real objectness, and fills the column with 1.
- Without it, every class score is near 0 on the background, and an object raises only one of them.
"""

from enum import Enum, auto

import numpy as np

# Without objectness, a background candidate's best class score stays below this. With objectness it
# is higher: on the probe images, YOLOX-nano's median is 0.15.
_BACKGROUND_LIMIT = 0.02
# Even an untrained head with objectness has class scores above this.
_NEAR_ZERO = 0.002
# A score above this shows that the candidate has seen an object.
_OBJECT_SCORE = 0.1
# A column whose scores are all above this is taken for YOLOv6's column of ones.
NEARLY_1 = 0.99
_MIN_CANDIDATES_FOR_MEDIANS = 100


class Objectness(Enum):
    """Says how strongly the values suggest that the first score is an objectness."""

    CERTAIN = auto()
    LIKELY = auto()
    UNKNOWN = auto()
    ABSENT = auto()


def find_objectness(scores: np.ndarray) -> Objectness:
    """Return how strongly the scores suggest that their first column is an objectness.

    `scores` holds the columns that follow the box, as [columns, candidates], for all probe images.
    """
    if len(scores) < 2 or not scores.any():
        return Objectness.UNKNOWN
    first_scores, other_scores = scores[0], scores[1:]
    best_others = other_scores.max(axis=0)
    background_level = np.median(best_others)

    if scores.shape[1] >= _MIN_CANDIDATES_FOR_MEDIANS:
        if first_scores.min() > NEARLY_1:
            return Objectness.CERTAIN
        median_by_class = np.median(other_scores, axis=1)
        typical_class_score = np.quantile(median_by_class, 0.5, method="lower")
        first_is_far_lower = typical_class_score > 5 * np.median(first_scores)
        if background_level > _BACKGROUND_LIMIT and first_is_far_lower:
            return Objectness.CERTAIN

    if background_level > _BACKGROUND_LIMIT:
        # One column that is high everywhere, such as an angle, hides what the others do.
        return Objectness.UNKNOWN
    # With objectness, an object raises both the first score and a class score.
    first_is_high, other_is_high = first_scores > _OBJECT_SCORE, best_others > _OBJECT_SCORE
    both_high_count = np.sum(first_is_high & other_is_high)
    one_high_count = np.sum(first_is_high != other_is_high)
    if both_high_count and both_high_count >= one_high_count:
        return Objectness.LIKELY
    if one_high_count or background_level < _NEAR_ZERO:
        return Objectness.ABSENT
    return Objectness.UNKNOWN
