"""YuNet: a face's score, box and five points for each cell of three grids."""

from collections.abc import Sequence
from typing import ClassVar

from preproc_gen.models.recognition.boxes import BoxDecoder
from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.runtime.postprocessors.yunet import STRIDES, YunetLayout
from preproc_gen.spec.network import Port


class Yunet(BoxDecoder):
    # OpenCV's.
    defaults: ClassVar = {"score_threshold": 0.9, "iou_threshold": 0.3, "labels": ("face",)}

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        named = {port.name: port for port in with_rank(outputs, 3)}
        names = [f"{part}_{stride}" for part in ("cls", "obj", "bbox", "kps") for stride in STRIDES]
        return {name: named[name] for name in names} if named.keys() >= set(names) else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return "yunet" in evidence.family

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        is_whole = all(side == -1 or side % STRIDES[-1] == 0 for side in evidence.canvas)
        return None if is_whole else f"the canvas's sides must be multiples of {STRIDES[-1]}"

    def class_count(self, roles: Roles) -> int:
        return 1

    def layout(self, roles: Roles) -> YunetLayout:
        return YunetLayout()


DECODER = Yunet()
