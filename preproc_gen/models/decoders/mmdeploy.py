"""MMDeploy: rows of corners and score, and their labels."""

from collections.abc import Sequence

from preproc_gen.models.recognition.boxes import (
    only_table,
)
from preproc_gen.models.recognition.decoder import Roles, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import CORNERS, Table
from preproc_gen.spec.network import Port


class MmDeploy(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        table, labels = only_table(outputs), with_rank(outputs, 2, "int")
        if table and table.shape[2] in (5, -1) and len(labels) == 1:
            return {"predictions": table, "classes": labels[0]}
        return None


DECODER = MmDeploy(Table({"predictions": [*CORNERS, "score"], "classes": ["class"]}, nms=False))
