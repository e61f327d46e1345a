"""This module defines the base class of layouts. A layout says where a detector puts its boxes."""

from typing import Literal, NamedTuple

import numpy as np

from .base import Outputs
from .geometry import Units


class Candidates(NamedTuple):
    """Holds the boxes of one image that scored above the threshold, before NMS."""

    # For a rotated box, this is the upright box before its rotation about its centre.
    boxes_xyxy: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    # "pixels" are pixels of the canvas, unless the network scales its boxes to the source itself.
    units: Units | Literal["pixels"] = "pixels"
    # For each box: its mask coefficients, its [P, 3] keypoints, or its angle.
    extras: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Candidates":
        """Return only these candidates, in this order."""
        extras = None if self.extras is None else self.extras[rows]
        return Candidates(
            self.boxes_xyxy[rows], self.scores[rows], self.classes[rows], self.units, extras
        )


class Layout:
    """Extracts candidate boxes from the outputs of one family of detectors."""

    # Whether the candidates still contain duplicates, which NMS has to remove.
    nms: bool
    # Whether keypoints outside the image are moved to its edge.
    clips_points = True

    @property
    def extra(self) -> str | None:
        """Return what comes with each box: "masks", "keypoints", "corners" or None."""
        return None

    @property
    def point_count(self) -> int:
        """Return the number of keypoints of each box."""
        return 0

    def outputs_for_image(self, outputs: Outputs, index: int) -> Outputs:
        """Return the part of a batch's outputs that belongs to one image."""
        return {role: values[index] for role, values in outputs.items()}

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        """Return the boxes in one image's outputs that score above the threshold."""
        raise NotImplementedError


def to_xyxy(boxes_cxcywh: np.ndarray) -> np.ndarray:
    """Convert boxes from centres and sizes to x1, y1, x2, y2. Further columns are ignored."""
    centres, half_sizes = boxes_cxcywh[:, :2], boxes_cxcywh[:, 2:4] / 2
    return np.hstack([centres - half_sizes, centres + half_sizes])
