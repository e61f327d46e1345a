"""This module describes where an image lies on the canvas.

The canvas is the image that the network receives: the resized photo with its padding.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.protocol.contract import Fit
from preproc_gen.protocol.errors import InputError

# A row of the `geometry` output begins with the first eight fields of `Geometry`, in their order.
BASE_ROW_LENGTH = 8
# Under `pad.to_square` the placement is not in whole pixels, so six more integers give it exactly.
_ROW_LENGTH_WITH_FRACTIONS = 14


@dataclass(frozen=True)
class Geometry:
    """Says where an image lies on the network's canvas, and maps coordinates between the two.

    Attributes:
        source_height, source_width: The size of the upright source image.
        resized_height, resized_width: Its size after resizing. These and `top` and `left` are whole
            numbers, except under `pad.to_square`.
        top, left: Where the resized image begins on the canvas. They are negative under a crop.
        canvas_height, canvas_width: The size of the network's input.
        ratio: The (width, height) ratio that YOLO's letterbox function returns, before rounding.
        source_depth, resized_depth, front, canvas_depth: The same along the time of a clip or the
            depth of a volume. They are None for other inputs.
    """

    source_height: int
    source_width: int
    resized_height: float
    resized_width: float
    top: float
    left: float
    canvas_height: int
    canvas_width: int
    ratio: tuple[float, float]
    source_depth: int | None = None
    resized_depth: int | None = None
    front: int | None = None
    canvas_depth: int | None = None

    @property
    def padding(self) -> tuple[float, float]:
        """Return the (dw, dh) of YOLO's letterbox function, which is half the total padding."""
        return (
            (self.canvas_width - self.resized_width) / 2,
            (self.canvas_height - self.resized_height) / 2,
        )

    def to_source(self, coordinates: ArrayLike, clip: bool = False) -> np.ndarray:
        """Map coordinates from the canvas to the source image.

        Args:
            coordinates: Boxes as xyxy with the shape [..., 4], or points as xy with [..., 2].
            clip: Keep the results inside the source image.

        Returns:
            A float64 array of the same shape.

        Raises:
            InputError: The last axis has neither 2 nor 4 values.

        Example:
            boxes = result.geometry.to_source(canvas_boxes, clip=True)
        """
        values, scale, offset = self._values_scale_and_offset(coordinates)
        mapped = (values - offset) / scale
        if clip:
            upper_limits = np.resize([self.source_width, self.source_height], len(scale))
            return np.clip(mapped, 0, upper_limits)
        return mapped

    def to_canvas(self, coordinates: ArrayLike) -> np.ndarray:
        """Map coordinates from the source image to the canvas. This reverses `to_source`."""
        values, scale, offset = self._values_scale_and_offset(coordinates)
        return values * scale + offset

    def _values_scale_and_offset(
        self, coordinates: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coordinates as an array, and the scale and the offset of each column."""
        values = np.asarray(coordinates, np.float64)
        if values.shape == (0,):
            values = values.reshape(0, 4)
        if values.shape[-1:] not in ((2,), (4,)):
            raise InputError(
                f"Expected boxes of shape [..., 4] or points of shape [..., 2], got {values.shape}."
            )
        scale = [self.resized_width / self.source_width, self.resized_height / self.source_height]
        # For boxes, np.resize repeats each (x, y) pair as (x, y, x, y).
        length = values.shape[-1]
        return values, np.resize(scale, length), np.resize([self.left, self.top], length)


def _from_fractions(row: np.ndarray) -> Geometry:
    """Read a row under `pad.to_square`, whose last six values give the placement as fractions."""
    source_height, source_width, *_, canvas_height, canvas_width = row[:BASE_ROW_LENGTH].tolist()
    *numerators, y_denominator, x_denominator = row[BASE_ROW_LENGTH:]
    denominators = [y_denominator, x_denominator, y_denominator, x_denominator]
    height, width, top, left = np.divide(numerators, denominators).tolist()
    ratio = (width / source_width, height / source_height)
    return Geometry(
        source_height, source_width, height, width, top, left, canvas_height, canvas_width, ratio
    )


def from_output(row: np.ndarray, fit: Fit | None, size: np.ndarray | None = None) -> Geometry:
    """Read one row of the `geometry` output.

    Args:
        row: The output's values for one image.
        fit: The target size of a letterbox, or None for any other kind of resize.
        size: The height and the width that the request asked for, if it chose them.
    """
    if len(row) == _ROW_LENGTH_WITH_FRACTIONS:
        return _from_fractions(row)
    # The row has no ratio, so it starts as 1. A clip or a volume adds the four depth fields.
    depth_fields = row[BASE_ROW_LENGTH:].tolist()
    fields: list = [*row[:BASE_ROW_LENGTH].tolist(), (1.0, 1.0), *depth_fields]
    geometry = Geometry(*fields)
    height, width = geometry.source_height, geometry.source_width
    if fit is None:
        return replace(
            geometry, ratio=(geometry.resized_width / width, geometry.resized_height / height)
        )
    target_height, target_width = (fit.height, fit.width) if size is None else size.tolist()
    ratio = min(target_height / height, target_width / width)
    if ratio >= 1 and not fit.upscale:
        return geometry
    return replace(geometry, ratio=(ratio, ratio))
