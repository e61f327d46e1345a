"""This module gives each pixel of the source image a class or a depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .base import Outputs, Postprocessor, require_finite
from .class_maps import best_classes
from .geometry import Geometry
from .interpolation import interpolate


def to_channels_first(values: np.ndarray, channels_last: bool) -> np.ndarray:
    """Return one image's map as [channels, rows, columns]."""
    if values.ndim == 2:
        return values[None]
    return np.moveaxis(values, -1, 0) if channels_last else values


def _source_grid(geometry: Geometry, cells: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return where each row and each column of the source image lies on a map of this shape."""
    return (
        geometry.positions_on_grid(np.arange(geometry.source_height), 0, cells[-2]),
        geometry.positions_on_grid(np.arange(geometry.source_width), 1, cells[-1]),
    )


@dataclass(frozen=True)
class SegmentPostprocessor(Postprocessor):
    """Turns a semantic segmentation network's output into `class_map`."""

    # Whether the values are logits, and not yet probabilities.
    softmax: bool
    multi_label: bool
    channels_last: bool
    # Whether the network outputs each pixel's class number, and not scores.
    class_numbers: bool

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Return the class of each pixel of the source image."""
        values = to_channels_first(outputs["map"], self.channels_last)
        require_finite(np.isfinite(values).all())
        rows, columns = _source_grid(geometry, values.shape)
        if self.class_numbers and len(values) == 1:
            # Class numbers cannot be blended, so each pixel takes the nearest one.
            nearest = np.ix_((rows + 0.5).astype(np.intp), (columns + 0.5).astype(np.intp))
            return {"class_map": values[0].astype(np.int16)[nearest]}
        if len(values) > 1 and not self.multi_label:
            return {"class_map": best_classes(values, rows, columns)}
        # With one channel, or under multi_label, a class must also beat a probability of 0.5. So
        # that value, which is 0 as a logit, competes as an extra first channel.
        threshold = np.full_like(values[:1], 0 if self.softmax else 0.5)
        classes = best_classes(np.concatenate([threshold, values]), rows, columns)
        if len(values) == 1:
            # With one channel, the extra one is the background, which is class 0.
            return {"class_map": classes}
        # With several, it is "no class", which is -1.
        return {"class_map": classes - np.int16(1)}


@dataclass(frozen=True)
class DepthPostprocessor(Postprocessor):
    """Turns a depth network's output into `depth_map`."""

    channels_last: bool

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Return the depth of each pixel of the source image."""
        (values,) = to_channels_first(outputs["map"], self.channels_last)
        require_finite(np.isfinite(values).all())
        rows, columns = _source_grid(geometry, values.shape)
        return {"depth_map": interpolate(interpolate(values, columns, -1), rows, -2)}
