"""This module recognises YuNet, the face detector of OpenCV."""

from collections.abc import Sequence
from typing import ClassVar

from preproc_gen.models.recognition.boxes import BoxDecoder
from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.runtime.postprocessors.yunet import STRIDES, YunetLayout
from preproc_gen.spec.network import Port

_OUTPUT_NAMES = [f"{part}_{stride}" for part in ("cls", "obj", "bbox", "kps") for stride in STRIDES]


class Yunet(BoxDecoder):
    """Decodes the twelve outputs of YuNet, which it finds by their names."""

    # The thresholds are those of cv2.FaceDetectorYN.
    defaults: ClassVar = {"score_threshold": 0.9, "iou_threshold": 0.3, "labels": ("face",)}

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the twelve outputs, or None if one is missing. The role of each is its name."""
        ports_by_name = {port.name: port for port in with_rank(outputs, 3)}
        if not ports_by_name.keys() >= set(_OUTPUT_NAMES):
            return None
        return {name: ports_by_name[name] for name in _OUTPUT_NAMES}

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return a reason if the largest stride does not divide the canvas's sides."""
        if any(side != -1 and side % STRIDES[-1] for side in evidence.canvas):
            return f"YuNet needs an input whose sides are multiples of {STRIDES[-1]}"
        return None

    def class_count(self, roles: Roles) -> int:
        """Return 1, because every box is a face."""
        return 1

    def layout(self, roles: Roles) -> YunetLayout:
        """Return the layout that decodes the cells of the three grids."""
        return YunetLayout()
