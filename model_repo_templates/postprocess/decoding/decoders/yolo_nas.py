"""YOLO-NAS: corners and class scores in two outputs, before NMS."""

from collections.abc import Sequence

from ..decoder import (
    Evidence,
    Port,
    Roles,
    with_rank,
)
from ..heads.boxes import (
    fits_grid,
)
from ..heads.tables import TableDecoder
from ..table import CORNERS, Table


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
