"""DETR: each query has a box, and logits of which the last means "no object"."""

from collections.abc import Sequence

from preproc_gen.models.recognition.boxes import (
    BoxDecoder,
    beyond_fractions,
    query_roles,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles, less
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.table import CENTRED, Table
from preproc_gen.spec.network import Port


class Detr(BoxDecoder):
    model_selects = True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        return query_roles(outputs)

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["logits"].shape[-1], 1)

    def contradiction(self, outputs: Outputs) -> str | None:
        return beyond_fractions(outputs["boxes"])

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        if {port.name for port in roles.values()} == {"dets", "labels"}:
            return "its outputs have RF-DETR's names"
        return super().doubt(roles, samples, evidence)

    def layout(self, roles: Roles) -> Table:
        columns = {"boxes": CENTRED, "logits": ["classes", "_"]}
        return Table(columns, nms=False, units="fractions of content", activation="softmax")


DECODER = Detr()
