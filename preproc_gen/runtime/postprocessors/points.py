"""One object's keypoints, as MMPose reads them."""

from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .base import Outputs, Postprocessor, refuse_unless
from .geometry import Geometry


def _answer(fractions_xy: np.ndarray, scores: np.ndarray, geometry: Geometry) -> Tensors:
    refuse_unless(np.isfinite(scores).all())
    points_xy = geometry.to_source(fractions_xy, "fraction of canvas")
    return {"keypoints": np.column_stack([points_xy, scores]).astype(np.float32)}


@dataclass(frozen=True)
class HeatmapPostprocessor(Postprocessor):
    """Each map's peak, moved a quarter of a cell toward its higher neighbour."""

    def answer(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        maps = outputs["maps"]
        count, height, width = maps.shape
        peaks = np.column_stack(np.divmod(maps.reshape(count, -1).argmax(axis=1), width)[::-1])
        points_xy = peaks.astype(float)
        for point, own, (x, y) in zip(points_xy, maps, peaks, strict=True):
            if 1 < x < width - 1 and y > 0:
                point[0] += np.sign(own[y, x + 1] - own[y, x - 1]) / 4
            if 1 < y < height - 1 and x > 0:
                point[1] += np.sign(own[y + 1, x] - own[y - 1, x]) / 4
        return _answer(points_xy / (width, height), maps.max(axis=(1, 2)), geometry)


@dataclass(frozen=True)
class SimccPostprocessor(Postprocessor):
    """The peak of a vector along each axis. The lower of the two is the score."""

    def answer(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        vectors = outputs["x"], outputs["y"]
        fractions = np.column_stack([each.argmax(axis=1) / each.shape[1] for each in vectors])
        return _answer(fractions, np.minimum(*(each.max(axis=1) for each in vectors)), geometry)
