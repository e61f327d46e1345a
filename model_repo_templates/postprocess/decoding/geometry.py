"""The `geometry` tensor by name, and the way back from the canvas to the source image."""

from typing import Literal, NamedTuple

import numpy as np

# What coordinates are measured in. "source" is the canvas, scaled as far as the source image is.
Units = Literal["canvas", "source", "fraction of canvas", "fraction of content"]


class Geometry(NamedTuple):
    source_height: int
    source_width: int
    resized_height: int
    resized_width: int
    top: int
    left: int
    canvas_height: int
    canvas_width: int

    @property
    def canvas(self) -> tuple[int, int]:
        return self.canvas_height, self.canvas_width

    def to_source(self, points_xy: np.ndarray, units: Units) -> np.ndarray:
        """By the whole-number padding and one scale for each axis, not the ideal ratio."""
        resized = np.array([self.resized_width, self.resized_height])
        canvas = np.array([self.canvas_width, self.canvas_height])
        offset = np.array([self.left, self.top])
        scale = np.array([self.source_width, self.source_height]) / resized
        if units == "source":
            return points_xy - offset * scale
        if units == "fraction of canvas":
            points_xy = points_xy * canvas
        elif units == "fraction of content":
            # Under a crop, the network saw only part of the resized image.
            points_xy = points_xy * np.minimum(resized, canvas) + np.maximum(offset, 0)
        return (points_xy - offset) * scale

    def clipped(self, points_xy: np.ndarray) -> np.ndarray:
        return np.clip(points_xy, 0, [self.source_width, self.source_height])
