"""YOLOv5, v6 and v7: rows of centre, size, objectness and class chances."""

from collections.abc import Sequence

import numpy as np

from ..decoder import Evidence, Port, Roles, Tensors, less
from ..heads.boxes import (
    BoxDecoder,
    Candidates,
    corners,
    fits_grid,
    only_table,
)


def best_classes(rows: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """The rows that pass, their scores and their classes."""
    likely = np.flatnonzero(rows[:, 4] > threshold)
    class_scores = rows[likely, 5:]
    classes = class_scores.argmax(axis=1)
    scores = rows[likely, 4] * class_scores[np.arange(len(likely)), classes]
    passing = scores > threshold
    return likely[passing], scores[passing], classes[passing]


class Yolov5(BoxDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        if not (table := only_table(outputs)):
            return None
        _, rows, values = table.shape
        fits = values == -1 or (values > 5 and (rows == -1 or rows > values))
        return {"predictions": table} if fits else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        _, rows, values = roles["predictions"].shape
        return fits_grid(rows, values, evidence.canvas, anchors=(1, 3))

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["predictions"].shape[2], 5)

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        rows = outputs["predictions"]
        kept, scores, classes = best_classes(rows, threshold)
        return Candidates(corners(rows[kept]), scores, classes)


DECODER = Yolov5()
