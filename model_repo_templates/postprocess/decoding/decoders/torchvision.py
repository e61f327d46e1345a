"""torchvision's detectors: corners, labels and scores, with no batch axis."""

from collections.abc import Sequence

from ..decoder import (
    Port,
    Roles,
    with_rank,
)
from ..heads.tables import TableDecoder
from ..table import CORNERS, Table


class Torchvision(TableDecoder):
    batch_axis = False
    first_class = 1

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        found = (
            with_rank(outputs, 2, "float"),
            with_rank(outputs, 1, "int"),
            with_rank(outputs, 1, "float"),
        )
        if any(len(ports) != 1 for ports in found) or found[0][0].shape[1] not in (4, -1):
            return None
        return {role: ports[0] for role, ports in zip(self.table.columns, found, strict=True)}


DECODER = Torchvision(
    Table({"boxes": CORNERS, "classes": ["class"], "scores": ["score"]}, nms=False)
)
