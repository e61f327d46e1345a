"""TensorRT's EfficientNMS plugin: a count, corners, scores and classes."""

from collections.abc import Sequence

from ..decoder import Port, Roles, Tensors, with_rank
from ..heads.boxes import (
    BoxDecoder,
    Candidates,
    box_output,
)


class EfficientNms(BoxDecoder):
    model_selects = True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        floats, integers = with_rank(outputs, 2, "float"), with_rank(outputs, 2, "int")
        if not (boxes := box_output(outputs)) or (len(floats), len(integers)) != (1, 2):
            return None
        count, classes = sorted(integers, key=lambda port: port.shape[1] != 1)
        return {"count": count, "boxes": boxes, "scores": floats[0], "classes": classes}

    def meaningful(self, outputs: Tensors) -> Tensors:
        count = int(outputs["count"][0])
        return {name: outputs[name][:count] for name in ("boxes", "scores", "classes")}

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        kept = outputs["scores"] > threshold
        return Candidates(outputs["boxes"][kept], outputs["scores"][kept], outputs["classes"][kept])


DECODER = EfficientNms()
