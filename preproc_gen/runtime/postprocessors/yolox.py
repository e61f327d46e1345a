"""YOLOX's raw head: centres relative to a cell, and logarithms of sizes."""

import math
from functools import lru_cache

import numpy as np

from .base import Outputs
from .layout import Candidates, corners
from .table import Table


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


class YoloxTable(Table):
    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        rows = outputs["predictions"]
        kept, scores, classes = self.passing(self.fields(outputs), threshold)
        if "rows" in outputs:
            # The table has been cut down, and these are the rows' first places.
            cells = _cells(canvas, None)[outputs["rows"][kept].astype(int)]
        else:
            cells = _cells(canvas, len(rows))[kept]
        boxes = np.hstack([rows[kept, :2] + cells[:, :2], np.exp(rows[kept, 2:4])]) * cells[:, 2:]
        return Candidates(corners(boxes), scores, classes, "canvas")
