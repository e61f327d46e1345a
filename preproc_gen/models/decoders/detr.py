"""This module recognises DETR and the detection transformers that followed it."""

from collections.abc import Sequence

from preproc_gen.models.recognition.boxes import BoxDecoder, beyond_fractions
from preproc_gen.models.recognition.decoder import Evidence, Roles, less, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.protocol import tensors
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.table import CENTRED, CORNERS, Table
from preproc_gen.spec.network import Port


def _find_boxes(outputs: Sequence[Port]) -> Port | None:
    """Return the one output that holds the boxes. transformers' names settle a tie."""
    tables = [port for port in with_rank(outputs, 3) if port.name != "logits"]
    boxes = [port for port in tables if port.name == "pred_boxes"]
    if not boxes:
        boxes = [port for port in tables if port.shape[2] == 4 or "box" in port.name]
    return boxes[0] if len(boxes) == 1 else None


def _find_logits_and_boxes(outputs: Sequence[Port]) -> Roles | None:
    boxes, tables = _find_boxes(outputs), with_rank(outputs, 3)
    logits = [port for port in tables if port.name == "logits"]
    if not logits:
        logits = [port for port in tables if port != boxes]
    if boxes is None or len(logits) != 1:
        return None
    # Outputs whose axes are swapped have their queries last, and cannot be read.
    if boxes.shape[2] not in (4, -1):
        return None
    return {"logits": logits[0], "boxes": boxes}


class Detr(BoxDecoder):
    """Decodes DETR and YOLOS, which score their classes with a softmax."""

    model_selects = True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        return _find_logits_and_boxes(outputs)

    def class_count(self, roles: Roles) -> int | None:
        # The last logit means "no object".
        return less(roles["logits"].shape[-1], 1)

    def contradiction(self, outputs: Outputs) -> str | None:
        if len(outputs["boxes"]) != len(outputs["logits"]):
            return "the boxes and the logits have different numbers of rows"
        return beyond_fractions(outputs["boxes"])

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        if {port.name for port in roles.values()} == {"dets", "labels"}:
            return "the outputs have the names that RF-DETR uses"
        return super().doubt(roles, samples, evidence)

    def layout(self, roles: Roles) -> Table:
        columns = {"boxes": CENTRED, "logits": ["classes", "_"]}
        return Table(columns, nms=False, units="fractions of content", activation="softmax")


class RtDetr(Detr):
    """Decodes RT-DETR and D-FINE, exported with their own postprocessing or without it."""

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        boxes = _find_boxes(outputs)
        scores, classes = with_rank(outputs, 2, "float"), with_rank(outputs, 2, "int")
        if boxes and len(scores) == len(classes) == 1:
            return {"classes": classes[0], "boxes": boxes, "scores": scores[0]}
        return _find_logits_and_boxes(outputs)

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        input_names = {port.name for port in evidence.inputs}
        if "scores" in roles and tensors.ORIG_TARGET_SIZES not in input_names:
            return f"the model has no input '{tensors.ORIG_TARGET_SIZES}'"
        return None

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["logits"].shape[-1], 0) if "logits" in roles else None

    def contradiction(self, outputs: Outputs) -> str | None:
        if "logits" in outputs:
            return super().contradiction(outputs)
        if not are_probabilities(outputs["scores"]):
            return "the scores would not lie from 0 to 1"
        return None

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


class RfDetr(TableDecoder):
    """Decodes RF-DETR. Only the names of its outputs tell it from DETR."""

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        return super().roles(with_rank(outputs, 3)) or _find_logits_and_boxes(outputs)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return roles["boxes"].name == "dets"
