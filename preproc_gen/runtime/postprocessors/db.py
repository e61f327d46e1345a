"""This module turns a DB text detector's probability map into a rotated box around each line.

DB stands for differentiable binarization. Unlike the other postprocessors, this one needs OpenCV.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from .base import Outputs
from .layout import Candidates, Layout, to_xyxy

# These three values are PaddleOCR's. A pixel is text when its probability is over this.
_PIXEL_THRESHOLD = 0.3
# The network is trained to mark shrunken lines, so each box is grown again by this ratio.
_UNCLIP_RATIO = 1.6
# A box that is thinner than this many pixels is noise.
_MIN_THICKNESS = 3


@dataclass(frozen=True)
class DbLayout(Layout):
    """Describes a network whose only output is each pixel's probability of being text."""

    nms = False

    @property
    def extra(self) -> str:
        """Return "corners", because every box is rotated."""
        return "corners"

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        """Return a box for each patch of text pixels whose mean probability is over `threshold`."""
        probabilities = outputs["map"].reshape(canvas)
        is_text = (probabilities > _PIXEL_THRESHOLD).view(np.uint8)
        is_text = cv2.dilate(is_text, np.ones((2, 2), np.uint8))
        contours, _ = cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        rows = []
        for contour in contours:
            rectangle = cv2.minAreaRect(contour)
            (x, y), (width, height), degrees = rectangle
            if min(width, height) < _MIN_THICKNESS:
                continue
            score = _mean_inside(probabilities, cv2.boxPoints(rectangle))
            if score > threshold:
                # Each side moves outward by ratio * area / perimeter. A length grows by twice that.
                growth = _UNCLIP_RATIO * width * height / (width + height)
                rows.append((x, y, width + growth, height + growth, np.radians(degrees), score))
        table = np.array(rows).reshape(-1, 6)
        angles, scores = table[:, 4], table[:, 5]
        return Candidates(to_xyxy(table), scores, np.zeros(len(table)), "canvas", angles)


def _mean_inside(values: np.ndarray, polygon_xy: np.ndarray) -> float:
    """Return the mean of a map's values inside a polygon."""
    last_xy = np.array(values.shape[::-1]) - 1
    left, top = np.floor(polygon_xy.min(axis=0)).clip(0, last_xy).astype(int)
    right, bottom = np.ceil(polygon_xy.max(axis=0)).clip(0, last_xy).astype(int) + 1
    mask = np.zeros((bottom - top, right - left), np.uint8)
    cv2.fillPoly(mask, [(polygon_xy - (left, top)).astype(np.int32)], (1,))
    return cv2.mean(values[top:bottom, left:right], mask)[0]
