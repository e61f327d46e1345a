"""PaddleDetection: one list of class, score and corners, and each image's count."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Roles, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import CORNERS, Table
from preproc_gen.spec.network import Port


class Paddle(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        rows, counts = with_rank(outputs, 2, "float"), with_rank(outputs, 1, "int")
        if len(rows) == len(counts) == 1 and rows[0].shape[1] == 6:
            return {"predictions": rows[0], "count": counts[0]}
        return None


DECODER = Paddle(
    Table(
        {"predictions": ["class", "score", *CORNERS], "count": ["count"]},
        nms=False,
        batch_axis=False,
    )
)
