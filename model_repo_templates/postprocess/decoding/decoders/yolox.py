"""YOLOX's raw head: centres relative to a cell, and logarithms of sizes."""

import math
from functools import lru_cache

import numpy as np

from ..decoder import Evidence, Roles, Tensors
from ..heads.boxes import (
    Candidates,
    corners,
)
from .yolov5 import best_classes
from .yolox_decoded import YoloxDecoded


@lru_cache(maxsize=32)
def _cells(canvas: tuple[int, int], count: int) -> np.ndarray:
    """The column, row and stride of each prediction."""
    levels = []
    for stride in (8, 16, 32, 64):
        rows, columns = np.indices([math.ceil(side / stride) for side in canvas])
        levels.append(np.stack([columns.ravel(), rows.ravel(), np.full(rows.size, stride)], axis=1))
        if sum(map(len, levels)) == count:
            return np.vstack(levels).astype(np.float32)
    raise ValueError(f"YOLOX does not make {count} predictions at {canvas[1]}x{canvas[0]}")


class Yolox(YoloxDecoded):
    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return "Exp" not in evidence.operators

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        rows = outputs["predictions"]
        kept, scores, classes = best_classes(rows, threshold)
        cells = _cells(canvas, len(rows))[kept]
        boxes = np.hstack([rows[kept, :2] + cells[:, :2], np.exp(rows[kept, 2:4])]) * cells[:, 2:]
        return Candidates(corners(boxes), scores, classes, "canvas")


DECODER = Yolox()
