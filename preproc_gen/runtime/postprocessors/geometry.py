"""This module reads the `geometry` tensor, and maps points from the canvas to the source image."""

import math
from typing import Literal, NamedTuple

import numpy as np

# The units of a network's coordinates. "content" is the canvas without its padding. "source" means
# that the network has scaled its coordinates to the source image, but has not removed the padding.
Units = Literal["canvas", "source", "fraction of canvas", "fraction of content"]

# A row of `geometry` has eight values, or this many under pad.to_square. See pixels/square.py.
_LENGTH_WITH_FRACTIONS = 14


class Geometry(NamedTuple):
    """Says where the resized image lies on the canvas. A crop makes an offset negative."""

    source_height: int
    source_width: int
    # These four are whole numbers, unless the image was padded before it was resized.
    resized_height: float
    resized_width: float
    top: float
    left: float
    canvas_height: int
    canvas_width: int
    is_padded_first: bool = False

    @classmethod
    def of(cls, row: np.ndarray) -> "Geometry":
        """Read one row of the `geometry` tensor."""
        geometry = cls(*row[:8].tolist())
        if len(row) != _LENGTH_WITH_FRACTIONS:
            return geometry
        # The six extra values give the exact placement, as fractions.
        numerators, denominators = row[8:12], row[12:14]
        height, width, top, left = (numerators / np.tile(denominators, 2)).tolist()
        return geometry._replace(
            resized_height=height, resized_width=width, top=top, left=left, is_padded_first=True
        )

    @property
    def canvas(self) -> tuple[int, int]:
        """Return the height and width of the canvas."""
        return self.canvas_height, self.canvas_width

    def to_source(self, points_xy: np.ndarray, units: Units) -> np.ndarray:
        """Map points to pixels of the source image.

        Each axis has its own scale, because the resized size was rounded to whole pixels.
        """
        resized = np.array([self.resized_width, self.resized_height])
        canvas = np.array([self.canvas_width, self.canvas_height])
        offset = np.array([self.left, self.top])
        scale = np.array([self.source_width, self.source_height]) / resized
        if units == "source":
            return points_xy - offset * scale
        if units == "fraction of content" and not self.is_padded_first:
            # Under a crop, the network saw only part of the resized image.
            points_xy = points_xy * np.minimum(resized, canvas) + np.maximum(offset, 0)
        elif units != "canvas":
            # These are fractions of the canvas. So are fractions of an image that was padded
            # before its resize, because the network takes that padding for content.
            points_xy = points_xy * canvas
        return (points_xy - offset) * scale

    def clipped(self, points_xy: np.ndarray) -> np.ndarray:
        """Move points that lie outside the source image to its edge."""
        return np.clip(points_xy, 0, [self.source_width, self.source_height])

    def positions_on_grid(self, pixels: np.ndarray, axis: int, cells: int) -> np.ndarray:
        """Return where the centres of source pixels lie on a map that covers the canvas.

        `axis` is 0 for rows and 1 for columns, and the map has `cells` cells along it. In the
        result, a whole number is the centre of a cell. The positions are clipped, so that cells of
        pure padding are never read.
        """
        source = (self.source_height, self.source_width)[axis]
        resized = (self.resized_height, self.resized_width)[axis]
        offset = (self.top, self.left)[axis]
        cells_per_pixel = cells / self.canvas[axis]
        first_cell = max(math.floor(offset * cells_per_pixel), 0)
        last_cell = min(math.ceil((offset + resized) * cells_per_pixel), cells) - 1
        on_canvas = (pixels + 0.5) * resized / source + offset
        return np.clip(on_canvas * cells_per_pixel - 0.5, first_cell, last_cell)
