"""The layout that the spec describes, as model.table."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..decoder import (
    Port,
    Roles,
)
from ..heads.tables import TableDecoder
from ..table import Table


class Described(TableDecoder):
    def configured(self, settings: Mapping[str, Any]) -> TableDecoder:
        if not settings.get("table"):
            return self
        described = Described(
            Table(**settings["table"], keypoints=settings.get("keypoints") or (0, 3))
        )
        described.batch_axis = settings.get("batch_axis", True)
        return described

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        named = {port.name: port for port in outputs}
        if self.table.columns and named.keys() >= self.table.columns.keys():
            return {name: named[name] for name in self.table.columns}
        return None


DECODER = Described(Table({}, nms=False))
