"""Exports that select their own boxes: rows of corners, score and class."""

from collections.abc import Sequence

from ..decoder import Evidence, Port, Roles, Tensors
from ..heads.boxes import (
    BoxDecoder,
    Candidates,
    only_table,
)
from ..ultralytics import is_yolo_detector, selects_its_boxes


class End2End(BoxDecoder):
    model_selects = True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        table = only_table(outputs)
        return {"predictions": table} if table and table.shape[2] in (6, -1) else None

    def is_named_by(self, evidence: Evidence) -> bool:
        return is_yolo_detector(evidence) and selects_its_boxes(evidence)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        _, rows, values = roles["predictions"].shape
        return values == 6 and rows <= 1000

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        rows = outputs["predictions"]
        rows = rows[rows[:, 4] > threshold]
        return Candidates(rows[:, :4], rows[:, 4], rows[:, 5])


DECODER = End2End()
