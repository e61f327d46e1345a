"""YOLOv5, v6 and v7: rows of centre, size, objectness and class chances, before NMS."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.boxes import (
    fits_grid,
    only_table,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.base import Outputs, are_whole
from preproc_gen.runtime.postprocessors.table import CENTRED, Table
from preproc_gen.spec.network import Port

TABLE = Table({"predictions": [*CENTRED, "score", "classes"]}, nms=True)


class Yolov5(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        if not (table := only_table(outputs)):
            return None
        _, rows, values = table.shape
        fits = values == -1 or (values > 5 and (rows == -1 or rows > values))
        return {"predictions": table} if fits else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        _, rows, values = roles["predictions"].shape
        return fits_grid(rows, values, evidence.canvas, anchors=(1, 3))

    def contradiction(self, outputs: Outputs) -> str | None:
        rows = outputs["predictions"]
        if rows.shape[1] == 6 and rows[:, 4].any() and not rows[:, 5].any():
            return "its last column is a class number, not a chance"
        return super().contradiction(outputs)

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        probabilities = np.array([each["predictions"][:, 5:] for each in samples])
        if samples and are_whole(probabilities) and not probabilities.all():
            return "its class chances are whole numbers"
        return super().doubt(roles, samples, evidence)


DECODER = Yolov5(TABLE)
