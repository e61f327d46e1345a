"""The `geometry` tensor by name, and the way back from the canvas to the source image."""

import math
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

    def on_grid(self, pixels: np.ndarray, axis: int, cells: int) -> np.ndarray:
        """Where the centres of source pixels lie on a map of the canvas that has so many cells.

        Axis 0 is the rows. Whole numbers are the cells' centres. Cells of padding are kept out.
        """
        source = (self.source_height, self.source_width)[axis]
        resized = (self.resized_height, self.resized_width)[axis]
        offset, scale = (self.top, self.left)[axis], cells / self.canvas[axis]
        first = max(math.floor(offset * scale), 0)
        last = min(math.ceil((offset + resized) * scale), cells) - 1
        return np.clip(((pixels + 0.5) * resized / source + offset) * scale - 0.5, first, last)
