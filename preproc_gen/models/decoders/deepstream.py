"""DeepStream-Yolo: a row of corners, score and class for each cell, before NMS."""

from collections.abc import Sequence

from preproc_gen.models.recognition.boxes import (
    fits_grid,
    only_table,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.table import CORNERS, Table
from preproc_gen.spec.network import Port


class DeepStream(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        table = only_table(outputs)
        return {"predictions": table} if table and table.shape[2] in (6, -1) else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        _, rows, values = roles["predictions"].shape
        return fits_grid(rows, values, evidence.canvas, anchors=(1, 3))

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        if self.look_selected(samples):
            return "nothing shows that its rows still need NMS"
        return super().doubt(roles, samples, evidence)


DECODER = DeepStream(Table({"predictions": [*CORNERS, "score", "class"]}, nms=True))
