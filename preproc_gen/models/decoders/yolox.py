"""YOLOX's raw head: centres relative to a cell, and logarithms of sizes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from preproc_gen.models.decoders.yolov5 import TABLE
from preproc_gen.models.decoders.yolox_decoded import YoloxDecoded
from preproc_gen.models.recognition.boxes import (
    BoxDecoder,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.yolox import YoloxTable


class Yolox(YoloxDecoded):
    implies: ClassVar = {"preset": "yolox"}

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return "Exp" not in evidence.operators

    def contradiction(self, outputs: Outputs) -> str | None:
        rows = outputs["predictions"]
        if np.median(rows[:, :2]) > 10 or rows[:, 2:4].max() > 15:
            return "its boxes are in pixels already"
        return None if are_probabilities(rows[:, 4:]) else "its scores would not lie from 0 to 1"

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        return BoxDecoder.doubt(self, roles, samples, evidence)


DECODER = Yolox(YoloxTable(TABLE.columns, nms=True))
