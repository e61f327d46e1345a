"""Ultralytics' RT-DETR: rows of centre and size as fractions, score and class."""

from collections.abc import Sequence
from typing import ClassVar

from preproc_gen.models.recognition.boxes import (
    only_table,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.models.recognition.ultralytics import is_rtdetr
from preproc_gen.runtime.postprocessors.table import CENTRED, Table
from preproc_gen.spec.network import Port


class RtDetr(TableDecoder):
    task = "detect"
    implies: ClassVar = {"resize.mode": "stretch"}

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        table = only_table(outputs)
        return {"predictions": table} if table and table.shape[2] in (6, -1) else None

    def is_named_by(self, evidence: Evidence) -> bool:
        return is_rtdetr(evidence.ultralytics)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        _, rows, values = roles["predictions"].shape
        return values != -1 and rows <= 1000


DECODER = RtDetr(Table({"predictions": [*CENTRED, "score", "class"]}, nms=False, units="fractions"))
