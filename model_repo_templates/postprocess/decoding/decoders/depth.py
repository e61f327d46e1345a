"""One value for each pixel, such as depth."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..decoder import (
    Port,
    Tensors,
    refuse_unless,
)
from ..geometry import Geometry
from ..heads.maps import MapDecoder, source_grid
from ..interpolation import sampled


class Depth(MapDecoder):
    head = name = "depth"
    output_names = "depth|disp"

    def is_map(self, port: Port) -> bool:
        one_channel = port.shape[1:-2] in ((), (1,), (-1,)) or port.shape[3:] == (1,)
        return port.dtype.startswith("float") and one_channel

    def contradiction(self, outputs: Tensors) -> str | None:
        return None if len(self.planes(outputs)) == 1 else "it has several values for each pixel"

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        (values,) = self.planes(outputs)
        refuse_unless(np.isfinite(values).all())
        rows, columns = source_grid(geometry, values.shape)
        return {"depth_map": sampled(sampled(values, columns, -1), rows, -2)}


DECODER = Depth()
