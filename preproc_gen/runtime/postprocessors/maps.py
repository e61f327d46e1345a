"""A class or a depth for each pixel of the source image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .base import Outputs, Postprocessor, refuse_unless
from .geometry import Geometry
from .interpolation import neighbours, sampled

_ROWS_AT_ONCE = 32


def _best_classes(logits: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The argmax of the logits after bilinear resizing, without ever holding them all."""
    above, below, weights = neighbours(rows, logits.shape[1])
    before = columns.astype(np.intp)
    # A class that wins at all four corners of a cell wins inside it. Most cells are such.
    best = np.pad(logits.argmax(axis=0).astype(np.int16), (0, 1), "edge")
    corner = best[:-1, :-1]
    is_mixed = (corner != best[1:, :-1]) | (corner != best[:-1, 1:]) | (corner != best[1:, 1:])
    classes = corner.take(before, axis=1).take(above, axis=0)
    for cell in np.intersect1d(above, np.flatnonzero(is_mixed.any(axis=1))):
        first, end = np.searchsorted(above, [cell, cell + 1])
        mixed, band = np.flatnonzero(is_mixed[cell, before]), logits[:, [cell, below[first]]]
        # A class that never reaches another's lowest value around a cell cannot win there.
        shifted = np.concatenate([band, np.concatenate([band[..., 1:], band[..., -1:]], -1)], 1)
        may_win = shifted.max(axis=1) >= shifted.min(axis=1).max(axis=0)
        rivals = np.flatnonzero(may_win[:, is_mixed[cell]].any(axis=1))
        top, bottom = sampled(band[rivals], columns[mixed], -1).transpose(1, 2, 0).copy()
        for start in range(first, end, _ROWS_AT_ONCE):
            some = slice(start, min(start + _ROWS_AT_ONCE, end))
            values = top + (bottom - top) * weights[some, None, None]
            classes[some, mixed] = rivals[values.argmax(axis=-1)]
    return classes


def planes(values: np.ndarray, channels_last: bool) -> np.ndarray:
    """One image's map, as [channels, rows, columns]."""
    if values.ndim == 2:
        return values[None]
    return np.moveaxis(values, -1, 0) if channels_last else values


def _source_grid(geometry: Geometry, cells: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Where each row and each column of the source image lies on a map."""
    return (
        geometry.on_grid(np.arange(geometry.source_height), 0, cells[-2]),
        geometry.on_grid(np.arange(geometry.source_width), 1, cells[-1]),
    )


@dataclass(frozen=True)
class SegmentPostprocessor(Postprocessor):
    softmax: bool
    multi_label: bool
    channels_last: bool
    # Whether the network gives each pixel's class itself.
    class_numbers: bool

    def answer(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        values = planes(outputs["map"], self.channels_last)
        refuse_unless(np.isfinite(values).all())
        rows, columns = _source_grid(geometry, values.shape)
        if self.class_numbers and len(values) == 1:
            nearest = np.ix_(*((each + 0.5).astype(np.intp) for each in (rows, columns)))
            return {"class_map": values[0].astype(np.int16)[nearest]}
        if len(values) > 1 and not self.multi_label:
            return {"class_map": _best_classes(values, rows, columns)}
        # An even chance is a rival of its own: class 0 beside one channel, and else no class.
        even = np.full_like(values[:1], 0 if self.softmax else 0.5)
        classes = _best_classes(np.concatenate([even, values]), rows, columns)
        return {"class_map": classes if len(values) == 1 else classes - np.int16(1)}


@dataclass(frozen=True)
class DepthPostprocessor(Postprocessor):
    channels_last: bool

    def answer(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        (values,) = planes(outputs["map"], self.channels_last)
        refuse_unless(np.isfinite(values).all())
        rows, columns = _source_grid(geometry, values.shape)
        return {"depth_map": sampled(sampled(values, columns, -1), rows, -2)}
