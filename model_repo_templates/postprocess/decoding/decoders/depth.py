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
        return port.dtype.startswith("float") and port.shape[1:-2] in ((), (1,), (-1,))

    def contradiction(self, outputs: Tensors) -> str | None:
        return (
            None
            if outputs["map"].shape[:-2] in ((), (1,))
            else "it has several values for each pixel"
        )

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        values = outputs["map"].reshape(outputs["map"].shape[-2:])
        refuse_unless(np.isfinite(values).all())
        rows, columns = source_grid(geometry, values.shape)
        return {"depth_map": sampled(sampled(values, columns, -1), rows, -2)}


DECODER = Depth()
