"""yolov5-face: YOLOv5's rows with five landmarks before the face's chance."""

from collections.abc import Sequence

from preproc_gen.models.decoders.yolov5 import Yolov5
from preproc_gen.models.recognition.decoder import Roles
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.table import CENTRED, Table
from preproc_gen.spec.network import Port


class Face(Yolov5):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        roles = super().roles(outputs)
        return roles if roles and roles["predictions"].shape[2] in (16, -1) else None

    def contradiction(self, outputs: Outputs) -> str | None:
        if are_probabilities(self.table.fields(outputs)["keypoints"]):
            return "its landmarks would all lie in one pixel"
        return super().contradiction(outputs)

    def class_count(self, roles: Roles) -> int:
        return 1


DECODER = Face(
    Table({"predictions": [*CENTRED, "score", "keypoints", "score"]}, nms=True, keypoints=(5, 2))
)
