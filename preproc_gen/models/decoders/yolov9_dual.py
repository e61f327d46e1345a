"""YOLOv9 before conversion: YOLOv8's columns twice, of which the first is auxiliary."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.models.recognition.ultralytics import Yolo
from preproc_gen.spec.network import Port


class Dual(Yolo):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        tables = with_rank(outputs, 3)
        return (
            super().roles(tables[1:])
            if len(tables) == 2 and tables[0].shape == tables[1].shape
            else None
        )

    def is_named_by(self, evidence: Evidence) -> bool:
        return False


DECODER = Dual("detect")
