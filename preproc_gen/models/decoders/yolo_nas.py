"""YOLO-NAS: corners and class scores in two outputs, before NMS."""

from collections.abc import Sequence

from preproc_gen.models.recognition.boxes import (
    fits_grid,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import CORNERS, Table
from preproc_gen.spec.network import Port


class YoloNas(TableDecoder):
    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        # With four classes only their order tells them apart.
        tables = sorted(with_rank(outputs, 3), key=lambda port: port.shape[2] != 4)
        if len(tables) != 2 or tables[0].shape[2] not in (4, -1):
            return None
        return {"boxes": tables[0], "scores": tables[1]}

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return fits_grid(roles["boxes"].shape[1], 4, evidence.canvas)


DECODER = YoloNas(Table({"boxes": CORNERS, "scores": ["classes"]}, nms=True))
