"""A class for each pixel, from logits or from the model's own class numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..decoder import (
    Evidence,
    Port,
    Roles,
    Tensors,
    less,
    refuse_unless,
)
from ..geometry import Geometry
from ..heads.maps import MapDecoder, source_grid
from ..interpolation import neighbours, sampled

_ROWS_AT_ONCE = 32


def _best_classes(logits: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The argmax of the logits after bilinear resizing, without ever holding them all."""
    classes = np.zeros((len(rows), len(columns)), np.int16)
    above, below, weights = neighbours(rows, logits.shape[1])
    for cell in np.unique(above):
        own = np.flatnonzero(above == cell)
        band = logits[:, [cell, below[own[0]]]]
        # A class that never reaches another's lowest value around a cell cannot win there.
        shifted = np.concatenate([band, np.concatenate([band[..., 1:], band[..., -1:]], -1)], 1)
        rivals = np.flatnonzero(
            (shifted.max(axis=1) >= shifted.min(axis=1).max(axis=0)).any(axis=1)
        )
        top, bottom = sampled(band[rivals], columns, -1).transpose(1, 2, 0).copy()
        for start in range(0, len(own), _ROWS_AT_ONCE):
            some = own[start : start + _ROWS_AT_ONCE]
            classes[some] = rivals[
                (top + (bottom - top) * weights[some, None, None]).argmax(axis=-1)
            ]
    return classes


class Semantic(MapDecoder):
    head = "segments"
    name = "semantic"
    output_names = "logit|seg"

    def is_map(self, port: Port) -> bool:
        return len(port.shape) == 4 or "int" in port.dtype

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        port = roles["map"]
        if port.dtype.startswith("float") and port.shape[1] == 1:
            return "it has one value for each pixel, which --decoder depth returns"
        return super().objection(roles, evidence)

    def class_count(self, roles: Roles) -> int | None:
        port = roles["map"]
        return less(port.shape[1], 0) if port.dtype.startswith("float") else None

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        values = outputs["map"].reshape(-1, *outputs["map"].shape[-2:])
        refuse_unless(np.isfinite(values).all())
        rows, columns = source_grid(geometry, values.shape)
        if len(values) > 1:
            return {"class_map": _best_classes(values, rows, columns)}
        nearest = np.ix_(*((each + 0.5).astype(np.intp) for each in (rows, columns)))
        return {"class_map": values[0].astype(np.int16)[nearest]}


DECODER = Semantic()
