"""TensorRT's EfficientNMS plugin: a count, corners, scores and classes."""

from collections.abc import Sequence

from ..decoder import (
    Port,
    Roles,
    with_rank,
)
from ..heads.boxes import (
    box_output,
)
from ..heads.tables import TableDecoder
from ..table import CORNERS, Table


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
