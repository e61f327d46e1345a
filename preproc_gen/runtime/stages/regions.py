"""The window that a later stage gets for one detection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .windows import Window, box_corners, from_top_left


@dataclass(frozen=True)
class Regions:
    # The earlier stage whose boxes these are. None is the first network.
    detector: str | None
    # An earlier stage that has classified them, and that `classes` then refers to.
    classifier: str | None
    classes: Sequence[int] | None
    # That classifier's score for class 1 over which a region is turned by 180 degrees.
    upside_down: float | None
    cut: str
    margin: float
    max_regions: int
    # For a warp: its size, and where five points go.
    width: int
    height: int
    template: Sequence[float] | None

    def window(self, found: Tensors, index: int, photo: np.ndarray) -> Window | None:
        """None where a face's points all coincide, and so give no direction."""
        box = found["boxes"][index].astype(float)
        if self.cut == "aligned":
            return self._aligned(found["keypoints"][index, :, :2].astype(float))
        if self.cut == "quad":
            corners = (
                found["corners"][index].astype(float) if "corners" in found else box_corners(box)
            )
            grown = corners + 2 * self.margin * (corners - corners.mean(axis=0))
            ordered = from_top_left(grown)
            edges = np.diff(ordered, axis=0, append=ordered[:1]) @ [1, 1j]
            # Corners of which three lie on a line have no warp, and get the box around them.
            if ((edges.conj() * np.roll(edges, -1)).imag > 0).all():
                return Window.of_corners(ordered)
        start, end = np.sort(box.reshape(2, 2), axis=0)
        start, end = start - self.margin * (end - start), end + self.margin * (end - start)
        if self.cut == "centered":
            return self._centered((start + end) / 2, np.maximum(end - start, 1))
        size = np.array(photo.shape[1::-1])
        start = np.floor(start).clip(0, size - 1)
        return Window.of_rectangle(*map(int, (*start, *np.ceil(end).clip(start + 1, size))))

    def _centered(self, centre: np.ndarray, size: np.ndarray) -> Window:
        step = max(size[0] / self.width, size[1] / self.height)
        left, top = centre - step * np.array([self.width, self.height]) / 2
        matrix = np.array([[step, 0, left], [0, step, top], [0, 0, 1]])
        return Window(matrix, self.width, self.height, "affine")

    def _aligned(self, points_xy: np.ndarray) -> Window | None:
        """The least-squares similarity. In complex numbers it is one product and one sum."""
        own, goal = points_xy @ [1, 1j], np.reshape(self.template or (), (5, 2)) @ [1, 1j]
        agreement = np.vdot(own - own.mean(), goal - goal.mean())
        if math.isclose(abs(agreement), 0, abs_tol=1e-9):
            return None
        back = np.vdot(own - own.mean(), own - own.mean()) / agreement
        origin = own.mean() - back * goal.mean()
        rows = [
            [back.real, -back.imag, origin.real],
            [back.imag, back.real, origin.imag],
            [0, 0, 1],
        ]
        return Window(np.array(rows), self.width, self.height, "affine")
