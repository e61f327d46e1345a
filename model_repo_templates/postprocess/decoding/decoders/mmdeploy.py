"""MMDeploy: rows of corners and score, and their labels."""

from collections.abc import Sequence

from ..decoder import (
    Port,
    Roles,
    with_rank,
)
from ..heads.boxes import (
    only_table,
)
from ..heads.tables import TableDecoder
from ..table import CORNERS, Table


class MmDeploy(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        table, labels = only_table(outputs), with_rank(outputs, 2, "int")
        if table and table.shape[2] in (5, -1) and len(labels) == 1:
            return {"predictions": table, "classes": labels[0]}
        return None


DECODER = MmDeploy(Table({"predictions": [*CORNERS, "score"], "classes": ["class"]}, nms=False))
