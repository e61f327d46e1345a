"""RF-DETR: each query has a box as fractions, and logits for a sigmoid."""

from collections.abc import Sequence

from preproc_gen.models.recognition.boxes import (
    query_roles,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import CENTRED, Table
from preproc_gen.spec.network import Port


class RfDetr(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        named = {port.name: port for port in with_rank(outputs, 3)}
        if named.keys() >= {"dets", "labels"}:
            return {"boxes": named["dets"], "logits": named["labels"]}
        return query_roles(outputs)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return roles["boxes"].name == "dets"


DECODER = RfDetr(
    Table(
        {"boxes": CENTRED, "logits": ["classes"]},
        nms=False,
        units="fractions",
        activation="sigmoid",
        every_class=True,
    )
)
