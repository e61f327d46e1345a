"""This module recognises DETR and the detection transformers that followed it."""

from collections.abc import Sequence

from preproc_gen.models.recognition.boxes import BoxDecoder, problem_with_fractions
from preproc_gen.models.recognition.decoder import Evidence, Roles, static_length, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.protocol import tensors
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.table import CENTRED, CORNERS, Table
from preproc_gen.spec.network import Port


def _find_boxes(outputs: Sequence[Port]) -> Port | None:
    """Return the one output that holds the boxes. transformers' output names break a tie."""
    tables = [port for port in with_rank(outputs, 3) if port.name != "logits"]
    boxes = [port for port in tables if port.name == "pred_boxes"]
    if not boxes:
        boxes = [port for port in tables if port.shape[2] == 4 or "box" in port.name]
    return boxes[0] if len(boxes) == 1 else None


def _find_logits_and_boxes(outputs: Sequence[Port]) -> Roles | None:
    """Return the logits and the boxes of a transformer's raw head, or None if they are unclear."""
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

    selects_own_boxes = True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the logits and the boxes, or None if the network does not have them."""
        return _find_logits_and_boxes(outputs)

    def class_count(self, roles: Roles) -> int | None:
        """Return the number of logits, without the last one, which means "no object"."""
        logit_count = static_length(roles["logits"].shape[-1])
        return None if logit_count is None else logit_count - 1

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason unless there is a box in fractions for each row of logits."""
        if len(outputs["boxes"]) != len(outputs["logits"]):
            return "the boxes and the logits have different numbers of rows"
        return problem_with_fractions(outputs["boxes"])

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the network may be an RF-DETR, whose logits need a sigmoid."""
        if {port.name for port in roles.values()} == {"dets", "labels"}:
            return "the outputs have the names that RF-DETR uses"
        return super().doubt(roles, samples, evidence)

    def layout(self, roles: Roles) -> Table:
        """Return a table that skips the last logit, with boxes as fractions of the image."""
        columns = {"boxes": CENTRED, "logits": ["classes", "_"]}
        return Table(columns, nms=False, units="fractions of content", activation="softmax")


class RtDetr(Detr):
    """Decodes RT-DETR and D-FINE, exported with their own postprocessing or without it."""

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the classes, boxes and scores of a postprocessed export, or else the raw head."""
        boxes = _find_boxes(outputs)
        scores, classes = with_rank(outputs, 2, "float"), with_rank(outputs, 2, "int")
        if boxes and len(scores) == len(classes) == 1:
            return {"classes": classes[0], "boxes": boxes, "scores": scores[0]}
        return _find_logits_and_boxes(outputs)

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return a reason if a postprocessed export has no input for the source image's size."""
        input_names = {port.name for port in evidence.inputs}
        if "scores" in roles and tensors.ORIG_TARGET_SIZES not in input_names:
            return f"the model has no input '{tensors.ORIG_TARGET_SIZES}'"
        return None

    def class_count(self, roles: Roles) -> int | None:
        """Return the number of logits. A postprocessed export does not show it."""
        return static_length(roles["logits"].shape[-1]) if "logits" in roles else None

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason if the raw boxes are not fractions, or the scores not probabilities."""
        if "logits" in outputs:
            return super().value_problem(outputs)
        if not are_probabilities(outputs["scores"]):
            return "the scores would not lie from 0 to 1"
        return None

    def layout(self, roles: Roles) -> Table:
        """Return the table of a postprocessed export, or that of the raw head."""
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
        """Return the outputs that have RF-DETR's names, or else any that have DETR's shapes."""
        return super().roles(with_rank(outputs, 3)) or _find_logits_and_boxes(outputs)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the boxes have the name that RF-DETR's exporter gives them."""
        return roles["boxes"].name == "dets"
