"""How a detector lays out its boxes."""

from typing import Literal, NamedTuple

import numpy as np

from .base import Outputs
from .geometry import Units


class Candidates(NamedTuple):
    # For rotated boxes, before they are turned about their centres.
    boxes_xyxy: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    # "pixels" are the canvas's, unless the network is told how to scale them to the source.
    units: Units | Literal["pixels"] = "pixels"
    # Each box's row of mask coefficients, [P, 3] of keypoints, or angle.
    extras: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Candidates":
        extras = None if self.extras is None else self.extras[rows]
        return Candidates(
            self.boxes_xyxy[rows], self.scores[rows], self.classes[rows], self.units, extras
        )


class Layout:
    # Whether the boxes still hold duplicates.
    nms: bool
    clips_points = True

    @property
    def extra(self) -> str | None:
        """What each box comes with: "masks", "keypoints" or "corners"."""
        return None

    @property
    def point_count(self) -> int:
        """How many keypoints a box has."""
        return 0

    def share(self, outputs: Outputs, index: int) -> Outputs:
        """What one image of a batch has of the outputs."""
        return {role: values[index] for role, values in outputs.items()}

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        """The boxes that score above the threshold."""
        raise NotImplementedError


def corners(boxes_cxcywh: np.ndarray) -> np.ndarray:
    centres, halves = boxes_cxcywh[:, :2], boxes_cxcywh[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves])
