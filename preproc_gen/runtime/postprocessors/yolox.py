"""This module reads YOLOX's raw head, whose boxes are relative to the cells of its grids."""

import math
from functools import lru_cache

import numpy as np

from .base import Outputs
from .layout import Candidates, corners
from .table import Table

# Most models have the first three grids. A P6 model has all four.
_STRIDES = (8, 16, 32, 64)


@lru_cache(maxsize=32)
def _grid_cells(canvas: tuple[int, int], count: int | None) -> np.ndarray:
    """Return the column, row and stride of `count` candidates, or of all four grids for None."""
    grids = []
    for stride in _STRIDES:
        rows, columns = np.indices([math.ceil(side / stride) for side in canvas])
        grids.append(np.stack([columns.ravel(), rows.ravel(), np.full(rows.size, stride)], axis=1))
        if sum(map(len, grids)) == count:
            break
    cells = np.vstack(grids).astype(np.float32)
    if count not in (None, len(cells)):
        raise ValueError(f"YOLOX does not make {count} predictions at {canvas[1]}x{canvas[0]}")
    return cells


class YoloxTable(Table):
    """Reads centres as offsets from a cell, and sizes as logarithms, in units of the stride."""

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        fields = self.fields(outputs)
        rows, scores, classes = self.passing(fields, threshold)
        if "rows" in outputs:
            # The score prefilter has removed rows. This output has the original index of the rest.
            cells = _grid_cells(canvas, None)[outputs["rows"][rows].astype(int)]
        else:
            cells = _grid_cells(canvas, fields["score"].shape[1])[rows]
        offsets, log_sizes = np.hsplit(self.box_columns(fields, rows), 2)
        boxes = np.hstack([offsets + cells[:, :2], np.exp(log_sizes)]) * cells[:, 2:]
        return Candidates(corners(boxes), scores, classes, "canvas")
