"""This module reads the keypoints of a single object, in the same way as MMPose."""

from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .base import Outputs, Postprocessor, require_finite
from .geometry import Geometry


def _keypoints(fractions_xy: np.ndarray, scores: np.ndarray, geometry: Geometry) -> Tensors:
    """Return the result tensor for points that are given as fractions of the canvas."""
    require_finite(np.isfinite(scores).all())
    points_xy = geometry.to_source(fractions_xy, "fraction of canvas")
    return {"keypoints": np.column_stack([points_xy, scores]).astype(np.float32)}


@dataclass(frozen=True)
class HeatmapPostprocessor(Postprocessor):
    """Reads the keypoints of a network that outputs one heatmap for each point."""

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Return the peak of each map, moved a quarter of a cell toward its higher neighbour."""
        heatmaps = outputs["maps"]
        point_count, height, width = heatmaps.shape
        rows, columns = np.divmod(heatmaps.reshape(point_count, -1).argmax(axis=1), width)
        points_xy = np.column_stack([columns, rows]).astype(float)
        for point, heatmap, x, y in zip(points_xy, heatmaps, columns, rows, strict=True):
            # MMPose leaves a peak near the edge where it is, by exactly these conditions.
            if 1 < x < width - 1 and y > 0:
                point[0] += np.sign(heatmap[y, x + 1] - heatmap[y, x - 1]) / 4
            if 1 < y < height - 1 and x > 0:
                point[1] += np.sign(heatmap[y + 1, x] - heatmap[y - 1, x]) / 4
        return _keypoints(points_xy / (width, height), heatmaps.max(axis=(1, 2)), geometry)


@dataclass(frozen=True)
class SimccPostprocessor(Postprocessor):
    """Reads the keypoints of a SimCC network, which scores each point's x and y separately."""

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Return each point's best x and best y. The lower of their two scores is the point's."""
        along_x, along_y = outputs["x"], outputs["y"]
        fractions_x = along_x.argmax(axis=1) / along_x.shape[1]
        fractions_y = along_y.argmax(axis=1) / along_y.shape[1]
        scores = np.minimum(along_x.max(axis=1), along_y.max(axis=1))
        return _keypoints(np.column_stack([fractions_x, fractions_y]), scores, geometry)
