"""YOLOX with decode_in_inference: YOLOv5's rows, one for each cell."""

from preproc_gen.models.decoders.yolov5 import TABLE, Yolov5
from preproc_gen.models.recognition.boxes import (
    STRIDE_SETS,
    fits_grid,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles


class YoloxDecoded(Yolov5):
    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        _, rows, values = roles["predictions"].shape
        if fits_grid(rows, values, evidence.canvas, STRIDE_SETS[:2]):
            return None
        return f"YOLOX does not make {rows} predictions at this size"

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        # Decoding the sizes takes an exponential, which the raw head never has.
        return not evidence.operators or "Exp" in evidence.operators


DECODER = YoloxDecoded(TABLE)
