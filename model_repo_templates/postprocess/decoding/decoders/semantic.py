"""A class for each pixel, from logits, chances or the model's own class numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..decoder import (
    Evidence,
    Port,
    Roles,
    Tensors,
    are_chances,
    are_whole,
    less,
    refuse_unless,
)
from ..geometry import Geometry
from ..heads.maps import MapDecoder, source_grid
from ..heads.vectors import could_be_chances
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
    multi_label = False

    def is_map(self, port: Port) -> bool:
        return True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        usual = [port for port in outputs if len(port.shape) == 4 or "int" in port.dtype]
        return super().roles(usual) or super().roles(outputs)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Three axes of floats are far more often a table of boxes."""
        port = roles["map"]
        return (len(port.shape) == 4 or "int" in port.dtype) and super().is_likely(roles, evidence)

    def _channels(self, port: Port) -> int:
        return 1 if len(port.shape) == 3 else port.shape[-1 if self.channels_last else 1]

    def class_count(self, roles: Roles) -> int | None:
        port = roles["map"]
        if not port.dtype.startswith("float"):
            return None
        return 2 if self._channels(port) == 1 else less(self._channels(port), 0)

    def measured(self, samples: Sequence[Tensors], evidence: Evidence) -> dict[str, Any]:
        layout = super().measured(samples, evidence)
        maps = [
            self.configured({"channels_last": self.channels_last} | layout).planes(each)
            for each in samples
        ]
        port = (self.roles(evidence.outputs) or {})["map"]
        if not maps or not port.dtype.startswith("float"):
            return layout
        if len(maps[0]) == 1 and all(map(are_whole, maps)) and np.max([*map(np.max, maps)]) > 1:
            raise ValueError(
                "its one channel holds whole numbers; export class numbers as integers"
            )
        ends_in_sigmoid = evidence.producers.get(port.name) in ("Sigmoid", "HardSigmoid")
        if not could_be_chances(maps) and not (ends_in_sigmoid and all(map(are_chances, maps))):
            return layout
        if len(maps[0]) == 1:
            return layout | {"softmax": False}
        # A softmax needs no undoing, and quantising leaves its sums a little off.
        is_softmax = evidence.producers.get(port.name) == "Softmax" or all(
            np.abs(each.sum(axis=0) - 1).max() < 0.02 + len(each) / 255 for each in maps
        )
        if ends_in_sigmoid or (
            not is_softmax and "multi_label" in evidence.told and self.multi_label
        ):
            return layout | {"softmax": False, "multi_label": True}
        if is_softmax:
            return layout | ({"softmax": False} if self.multi_label else {})
        if "softmax" not in evidence.told and "logit" not in port.name:
            raise ValueError(
                "its values stay from 0 to 1 without summing to 1, so they may be each class's own "
                "chance (--multi-label) or logits (--set model.softmax=true)"
            )
        return layout

    def configured(self, settings: Mapping[str, Any]) -> "Semantic":
        changed: Any = super().configured(settings)
        changed.multi_label = bool(settings.get("multi_label"))
        return changed

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        values = self.planes(outputs)
        refuse_unless(np.isfinite(values).all())
        rows, columns = source_grid(geometry, values.shape)
        if settings["class_numbers"] and len(values) == 1:
            nearest = np.ix_(*((each + 0.5).astype(np.intp) for each in (rows, columns)))
            return {"class_map": values[0].astype(np.int16)[nearest]}
        if len(values) > 1 and not self.multi_label:
            return {"class_map": _best_classes(values, rows, columns)}
        # An even chance is a rival of its own: class 0 beside one channel, and else no class.
        even = np.full_like(values[:1], 0 if settings["softmax"] else 0.5)
        classes = _best_classes(np.concatenate([even, values]), rows, columns)
        return {"class_map": classes if len(values) == 1 else classes - np.int16(1)}


DECODER = Semantic()
