"""This module reads YOLOX's raw head, whose boxes are relative to the cells of its grids."""

import math
from functools import lru_cache

import numpy as np

from .base import Outputs
from .layout import Candidates, to_xyxy
from .table import Table

# Most models have the first three grids. A P6 model has all four.
_STRIDES = (8, 16, 32, 64)


@lru_cache(maxsize=32)
def _grid_cells(canvas: tuple[int, int], count: int | None) -> np.ndarray:
    """Return the grid column, the grid row and the stride of each of the network's candidates.

    `count` is the number of candidates, which shows how many grids the network has. If it is None,
    all four grids are returned.
    """
    grids = []
    for stride in _STRIDES:
        rows, columns = np.indices([math.ceil(side / stride) for side in canvas])
        grids.append(np.stack([columns.ravel(), rows.ravel(), np.full(rows.size, stride)], axis=1))
        if sum(map(len, grids)) == count:
            break
    cells = np.vstack(grids).astype(np.float32)
    if count not in (None, len(cells)):
        raise ValueError(
            f"the output has {count} rows, which does not fit YOLOX's grids at "
            f"{canvas[1]}x{canvas[0]}; generate the pipeline with another --decoder"
        )
    return cells


class YoloxTable(Table):
    """Reads centres as offsets from a cell, and sizes as logarithms, in units of the stride."""

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        """Return the boxes in one image's outputs that score above the threshold."""
        fields = self.fields(outputs)
        rows, scores, classes = self.rows_above_threshold(fields, threshold)
        if "rows" in outputs:
            # The score prefilter has removed rows. This output has the original index of the rest.
            cells = _grid_cells(canvas, None)[outputs["rows"][rows].astype(int)]
        else:
            cells = _grid_cells(canvas, fields["score"].shape[1])[rows]
        offsets, log_sizes = np.hsplit(self.box_columns(fields, rows), 2)
        cells_xy, strides = cells[:, :2], cells[:, 2:]
        boxes = np.hstack([offsets + cells_xy, np.exp(log_sizes)]) * strides
        return Candidates(to_xyxy(boxes), scores, classes, "canvas")
