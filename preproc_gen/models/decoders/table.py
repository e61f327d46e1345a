"""The layout that the spec describes, as model.table."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Roles
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.table import Table
from preproc_gen.spec.network import Network, Port


class Described(TableDecoder):
    def configured(self, network: Network) -> TableDecoder:
        if not network.table:
            return self
        points = network.keypoints or (0, 3)
        return Described(
            Table(**dict(network.table), keypoints=points, batch_axis=network.batch_axis)
        )

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        named = {port.name: port for port in outputs}
        if self.table.columns and named.keys() >= self.table.columns.keys():
            return {name: named[name] for name in self.table.columns}
        return None


DECODER = Described(Table({}, nms=False))
