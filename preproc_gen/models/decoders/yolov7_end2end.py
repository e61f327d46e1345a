"""YOLOv7 with --end2end: one list of image, corners, class and score for the batch."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.table import CORNERS, Table
from preproc_gen.spec.network import Port


class Yolov7(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        rows = with_rank(outputs, 2, "float")
        return {"predictions": rows[0]} if len(rows) == 1 and rows[0].shape[1] == 7 else None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        # A row of seven logits has the same shape.
        if "NonMaxSuppression" not in evidence.operators:
            return "the model holds no NMS"
        return super().doubt(roles, samples, evidence)


DECODER = Yolov7(
    Table({"predictions": ["image", *CORNERS, "class", "score"]}, nms=False, batch_axis=False)
)
