"""RT-DETR and D-FINE: labels, boxes and scores, or logits for a sigmoid and boxes."""

from collections.abc import Sequence

import numpy as np

from ..decoder import Evidence, Port, Roles, Tensors, are_chances, less, sigmoid, with_rank
from ..heads.boxes import (
    Candidates,
    beyond_fractions,
    box_output,
    corners,
    query_roles,
)
from .detr import Detr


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

    def contradiction(self, outputs: Tensors) -> str | None:
        if "logits" in outputs:
            return beyond_fractions(outputs["boxes"])
        return None if are_chances(outputs["scores"]) else "its scores would not lie from 0 to 1"

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        if "scores" in outputs:
            kept = outputs["scores"] > threshold
            boxes, scores, classes = (
                outputs[name][kept] for name in ("boxes", "scores", "classes")
            )
            return Candidates(boxes, scores, classes, "source")
        # Each query may carry several classes.
        chances = sigmoid(outputs["logits"])
        queries, classes = np.nonzero(chances > threshold)
        boxes = corners(outputs["boxes"][queries])
        return Candidates(boxes, chances[queries, classes], classes, "fraction of content")


DECODER = RtDetr()
