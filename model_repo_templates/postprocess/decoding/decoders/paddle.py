"""PaddleDetection: one list of class, score and corners, and each image's count."""

from collections.abc import Sequence

from ..decoder import (
    Port,
    Roles,
    with_rank,
)
from ..heads.tables import TableDecoder
from ..table import CORNERS, Table


class Paddle(TableDecoder):
    batch_axis = False

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        rows, counts = with_rank(outputs, 2, "float"), with_rank(outputs, 1, "int")
        if len(rows) == len(counts) == 1 and rows[0].shape[1] == 6:
            return {"predictions": rows[0], "count": counts[0]}
        return None


DECODER = Paddle(
    Table({"predictions": ["class", "score", *CORNERS], "count": ["count"]}, nms=False)
)
