"""TensorRT's EfficientNMS plugin: a count, corners, scores and classes."""

from collections.abc import Sequence

from preproc_gen.models.recognition.boxes import (
    box_output,
)
from preproc_gen.models.recognition.decoder import Roles, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import CORNERS, Table
from preproc_gen.spec.network import Port


class EfficientNms(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        floats, integers = with_rank(outputs, 2, "float"), with_rank(outputs, 2, "int")
        if not (boxes := box_output(outputs)) or (len(floats), len(integers)) != (1, 2):
            return None
        count, classes = sorted(integers, key=lambda port: port.shape[1] != 1)
        return {"count": count, "boxes": boxes, "scores": floats[0], "classes": classes}


DECODER = EfficientNms(
    Table(
        {"count": ["count"], "boxes": CORNERS, "scores": ["score"], "classes": ["class"]}, nms=False
    )
)
