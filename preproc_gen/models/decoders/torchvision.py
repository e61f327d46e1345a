"""torchvision's detectors: corners, labels and scores, with no batch axis."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Roles, with_rank
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import CORNERS, Table
from preproc_gen.spec.network import Port


class Torchvision(TableDecoder):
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
    Table(
        {"boxes": CORNERS, "classes": ["class"], "scores": ["score"]}, nms=False, batch_axis=False
    )
)
