"""DETR: each query has a box, and logits of which the last means "no object"."""

from collections.abc import Sequence

from ..decoder import Evidence, Port, Roles, Tensors, less, softmax
from ..heads.boxes import (
    BoxDecoder,
    Candidates,
    beyond_fractions,
    corners,
    query_roles,
)


class Detr(BoxDecoder):
    model_selects = True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        return query_roles(outputs)

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["logits"].shape[-1], 1)

    def contradiction(self, outputs: Tensors) -> str | None:
        return beyond_fractions(outputs["boxes"])

    def doubt(self, roles: Roles, samples: Sequence[Tensors], evidence: Evidence) -> str | None:
        if {port.name for port in roles.values()} == {"dets", "labels"}:
            return "its outputs have RF-DETR's names"
        return super().doubt(roles, samples, evidence)

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        chances = softmax(outputs["logits"])[:, :-1]
        scores, classes = chances.max(axis=1), chances.argmax(axis=1)
        kept = scores > threshold
        boxes = corners(outputs["boxes"][kept])
        return Candidates(boxes, scores[kept], classes[kept], "fraction of content")


DECODER = Detr()
