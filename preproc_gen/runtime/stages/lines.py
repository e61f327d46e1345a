"""A page's lines of text, in reading order."""

from collections.abc import Sequence

import numpy as np

from ..operation import Tensors
from .windows import from_top_left

# Lines whose top left corners are this near in height go from left to right.
_SAME_ROW_PIXELS = 10


def lines_of(found: Tensors, boxes: Sequence[int], answers: Sequence[Tensors]) -> Tensors:
    """`answers` are the recogniser's, for those of the detector's `boxes`."""
    lines = [
        (from_top_left(found["corners"][box]), answer["texts"][0], answer["scores"][0])
        for box, answer in zip(boxes, answers, strict=True)
        if answer["count"][0]
    ]
    ordered: list[tuple[np.ndarray, bytes, float]] = []
    for line in sorted(lines, key=lambda each: (each[0][0, 1], each[0][0, 0])):
        (x, y), place = line[0][0], len(ordered)
        while place:
            other_x, other_y = ordered[place - 1][0][0]
            if abs(y - other_y) >= _SAME_ROW_PIXELS or x >= other_x:
                break
            place -= 1
        ordered.insert(place, line)
    return {
        "lines.corners": np.array([each[0] for each in ordered], np.float32).reshape(-1, 4, 2),
        "lines.texts": np.array([each[1] for each in ordered], object),
        "lines.scores": np.array([each[2] for each in ordered], np.float32),
        "lines.count": np.array([len(ordered)], np.int32),
    }
