"""Where an image lies on the network's canvas."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.protocol.contract import Fit
from preproc_gen.protocol.errors import InputError


@dataclass(frozen=True)
class Geometry:
    """The `geometry` output. `top` and `left` are negative under a crop."""

    source_height: int
    source_width: int
    #: These four are whole numbers, except under `pad.to_square`.
    resized_height: float
    resized_width: float
    top: float
    left: float
    canvas_height: int
    canvas_width: int
    #: The ratio that YOLO's letterbox function returns, as (width, height): before rounding.
    ratio: tuple[float, float]
    #: The same along the time of a clip or the depth of a volume. None for other inputs.
    source_depth: int | None = None
    resized_depth: int | None = None
    front: int | None = None
    canvas_depth: int | None = None

    @property
    def padding(self) -> tuple[float, float]:
        """The (dw, dh) that YOLO's letterbox function returns: half of the total padding."""
        return (
            (self.canvas_width - self.resized_width) / 2,
            (self.canvas_height - self.resized_height) / 2,
        )

    def to_source(self, coordinates: ArrayLike, clip: bool = False) -> np.ndarray:
        """Map xyxy boxes [..., 4] or xy points [..., 2] from the canvas to the source image."""
        values, scale, offset = self._terms(coordinates)
        mapped = (values - offset) / scale
        if clip:
            return np.clip(
                mapped, 0, np.resize([self.source_width, self.source_height], len(scale))
            )
        return mapped

    def to_canvas(self, coordinates: ArrayLike) -> np.ndarray:
        """Map xyxy boxes [..., 4] or xy points [..., 2] from the source image to the canvas."""
        values, scale, offset = self._terms(coordinates)
        return values * scale + offset

    def _terms(self, coordinates: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = np.asarray(coordinates, np.float64)
        if values.shape == (0,):
            values = values.reshape(0, 4)
        if values.shape[-1:] not in ((2,), (4,)):
            raise InputError(
                f"Expected boxes of shape [..., 4] or points of shape [..., 2], got {values.shape}."
            )
        scale = [self.resized_width / self.source_width, self.resized_height / self.source_height]
        length = values.shape[-1]
        return values, np.resize(scale, length), np.resize([self.left, self.top], length)


def _from_fractions(row: np.ndarray) -> Geometry:
    """Read a row under `pad.to_square`, whose last six values give the placement as fractions."""
    height, width, top, left = (row[8:12] / np.tile(row[12:14], 2)).tolist()
    source_height, source_width, *_, canvas_height, canvas_width = row[:8].tolist()
    ratio = (width / source_width, height / source_height)
    return Geometry(
        source_height, source_width, height, width, top, left, canvas_height, canvas_width, ratio
    )


def from_output(row: np.ndarray, fit: Fit | None, size: np.ndarray | None = None) -> Geometry:
    """`size` is the height and width that the request asked for."""
    if len(row) == 14:
        return _from_fractions(row)
    fields: list = [*row[:8].tolist(), (1.0, 1.0), *row[8:].tolist()]
    placed = Geometry(*fields)
    height, width = placed.source_height, placed.source_width
    if fit is None:
        return replace(placed, ratio=(placed.resized_width / width, placed.resized_height / height))
    target_height, target_width = (fit.height, fit.width) if size is None else size.tolist()
    ratio = min(target_height / height, target_width / width)
    return replace(placed, ratio=(ratio, ratio)) if fit.upscale or ratio < 1 else placed
