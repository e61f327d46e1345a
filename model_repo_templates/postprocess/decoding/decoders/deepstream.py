"""DeepStream-Yolo: a row of corners, score and class for each cell, before NMS."""

from collections.abc import Sequence

from ..decoder import (
    Evidence,
    Port,
    Roles,
    Tensors,
)
from ..heads.boxes import (
    fits_grid,
    only_table,
)
from ..heads.tables import TableDecoder
from ..table import CORNERS, Table


class DeepStream(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        table = only_table(outputs)
        return {"predictions": table} if table and table.shape[2] in (6, -1) else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        _, rows, values = roles["predictions"].shape
        return fits_grid(rows, values, evidence.canvas, anchors=(1, 3))

    def doubt(self, roles: Roles, samples: Sequence[Tensors], evidence: Evidence) -> str | None:
        if self.look_selected(samples):
            return "nothing shows that its rows still need NMS"
        return super().doubt(roles, samples, evidence)


DECODER = DeepStream(Table({"predictions": [*CORNERS, "score", "class"]}, nms=True))
