"""YOLOX's raw head: centres relative to a cell, and logarithms of sizes."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

import numpy as np

from ..decoder import (
    Evidence,
    Roles,
    Tensors,
    are_chances,
)
from ..heads.boxes import (
    BoxDecoder,
    Candidates,
    corners,
)
from .yolov5 import TABLE
from .yolox_decoded import YoloxDecoded


@lru_cache(maxsize=32)
def _cells(canvas: tuple[int, int], count: int | None) -> np.ndarray:
    """The column, row and stride of each prediction. Without a count, of every level."""
    levels = []
    for stride in (8, 16, 32, 64):
        rows, columns = np.indices([math.ceil(side / stride) for side in canvas])
        levels.append(np.stack([columns.ravel(), rows.ravel(), np.full(rows.size, stride)], axis=1))
        if sum(map(len, levels)) == count or (count, stride) == (None, 64):
            return np.vstack(levels).astype(np.float32)
    raise ValueError(f"YOLOX does not make {count} predictions at {canvas[1]}x{canvas[0]}")


class Yolox(YoloxDecoded):
    implies: ClassVar = {"preset": "yolox"}

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return "Exp" not in evidence.operators

    def contradiction(self, outputs: Tensors) -> str | None:
        rows = outputs["predictions"]
        if np.median(rows[:, :2]) > 10 or rows[:, 2:4].max() > 15:
            return "its boxes are in pixels already"
        return None if are_chances(rows[:, 4:]) else "its scores would not lie from 0 to 1"

    def doubt(self, roles: Roles, samples: Sequence[Tensors], evidence: Evidence) -> str | None:
        return BoxDecoder.doubt(self, roles, samples, evidence)

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        rows = outputs["predictions"]
        kept, scores, classes = self._passing(self.table.fields(outputs), threshold)
        if "rows" in outputs:
            # The table has been cut down, and these are the rows' first places.
            cells = _cells(canvas, None)[outputs["rows"][kept].astype(int)]
        else:
            cells = _cells(canvas, len(rows))[kept]
        boxes = np.hstack([rows[kept, :2] + cells[:, :2], np.exp(rows[kept, 2:4])]) * cells[:, 2:]
        return Candidates(corners(boxes), scores, classes, "canvas")


DECODER = Yolox(TABLE)
