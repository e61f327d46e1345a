"""RT-DETR and D-FINE: labels, boxes and scores, or logits for a sigmoid and boxes."""

from collections.abc import Sequence

from preproc_gen.models.decoders.detr import Detr
from preproc_gen.models.recognition.boxes import (
    beyond_fractions,
    box_output,
    query_roles,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles, less, with_rank
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.table import CENTRED, CORNERS, Table
from preproc_gen.spec.network import Port


class RtDetr(Detr):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        floats, integers = with_rank(outputs, 2, "float"), with_rank(outputs, 2, "int")
        if (boxes := box_output(outputs)) and len(floats) == len(integers) == 1:
            return {"classes": integers[0], "boxes": boxes, "scores": floats[0]}
        return query_roles(outputs)

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        told_sizes = any(port.name == "orig_target_sizes" for port in evidence.inputs)
        if "scores" in roles and not told_sizes:
            return "it needs the input 'orig_target_sizes', which the model lacks"
        return None

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["logits"].shape[-1], 0) if "logits" in roles else None

    def contradiction(self, outputs: Outputs) -> str | None:
        if "logits" in outputs:
            return beyond_fractions(outputs["boxes"])
        return (
            None if are_probabilities(outputs["scores"]) else "its scores would not lie from 0 to 1"
        )

    def layout(self, roles: Roles) -> Table:
        if "scores" in roles:
            columns = {"boxes": CORNERS, "scores": ["score"], "classes": ["class"]}
            return Table(columns, nms=False, units="source pixels")
        return Table(
            {"boxes": CENTRED, "logits": ["classes"]},
            nms=False,
            units="fractions of content",
            activation="sigmoid",
            every_class=True,
        )


DECODER = RtDetr()
