"""Ultralytics' RT-DETR: rows of centre and size as fractions, score and class."""

from ..decoder import Evidence, Tensors
from ..heads.boxes import (
    Candidates,
    corners,
)
from ..ultralytics import is_rtdetr
from .end2end import End2End


class UltralyticsRtDetr(End2End):
    def is_named_by(self, evidence: Evidence) -> bool:
        return evidence.ultralytics.get("task") == "detect" and is_rtdetr(evidence.ultralytics)

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        found = super().candidates(outputs, canvas, threshold)
        return found._replace(boxes_xyxy=corners(found.boxes_xyxy), units="fraction of canvas")


DECODER = UltralyticsRtDetr()
