"""The RT-DETR of Ultralytics 8.3: rows of centre and size as fractions, and class scores."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.decoders.rtdetr_ultralytics import RtDetr
from preproc_gen.models.recognition.boxes import (
    only_table,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.runtime.postprocessors.base import Outputs, are_whole
from preproc_gen.runtime.postprocessors.table import CENTRED, Table
from preproc_gen.spec.network import Port


class WithScores(RtDetr):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        table = only_table(outputs)
        return {"predictions": table} if table and table.shape[2] not in range(5) else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        # Any map of values from 0 to 1 would fit, so ask for its usual number of queries.
        return roles["predictions"].shape[1] == 300 != evidence.canvas[0]

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        if samples and are_whole(np.array([each["predictions"][:, -1] for each in samples])):
            return "its last column looks like class numbers"
        return super().doubt(roles, samples, evidence)


DECODER = WithScores(Table({"predictions": [*CENTRED, "classes"]}, nms=False, units="fractions"))
