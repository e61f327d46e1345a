"""YOLOv8 and its successors: columns of centre, size and class scores."""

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
from ..ultralytics import is_yolo_detector, selects_its_boxes


class Yolov8(BoxDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        if not (table := only_table(outputs)):
            return None
        _, values, columns = table.shape
        return {"predictions": table} if -1 in (values, columns) or 4 < values < columns else None

    def is_named_by(self, evidence: Evidence) -> bool:
        return is_yolo_detector(evidence) and not selects_its_boxes(evidence)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        _, values, columns = roles["predictions"].shape
        return fits_grid(columns, values, evidence.canvas)

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["predictions"].shape[1], 4)

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        columns = outputs["predictions"]
        scores = columns[4:].max(axis=0)
        kept = np.flatnonzero(scores > threshold)
        rows = columns.T[kept]
        return Candidates(corners(rows), scores[kept], rows[:, 4:].argmax(axis=1))


DECODER = Yolov8()
