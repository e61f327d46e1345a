"""A map of each pixel's chance to be text, as a rotated box around each line. Needs OpenCV."""

from dataclasses import dataclass

import cv2
import numpy as np

from .base import Outputs
from .layout import Candidates, Layout, corners

# PaddleOCR's values. The network is trained on shrunken lines, so each box is grown again.
_TEXT_FROM, _GROWTH, _THINNEST = 0.3, 1.6, 3


@dataclass(frozen=True)
class DbLayout(Layout):
    nms = False

    @property
    def extra(self) -> str:
        return "corners"

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        probabilities = outputs["map"].reshape(canvas)
        is_text = cv2.dilate((probabilities > _TEXT_FROM).view(np.uint8), np.ones((2, 2), np.uint8))
        rows = []
        for contour in cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
            rectangle = (x, y), (width, height), degrees = cv2.minAreaRect(contour)
            if min(width, height) < _THINNEST:
                continue
            if (score := _mean_inside(probabilities, cv2.boxPoints(rectangle))) > threshold:
                growth = _GROWTH * width * height / (width + height)
                rows.append((x, y, width + growth, height + growth, np.radians(degrees), score))
        table = np.array(rows).reshape(-1, 6)
        return Candidates(corners(table), table[:, 5], np.zeros(len(table)), "canvas", table[:, 4])


def _mean_inside(values: np.ndarray, points_xy: np.ndarray) -> float:
    last = np.array(values.shape[::-1]) - 1
    left, top = np.floor(points_xy.min(axis=0)).clip(0, last).astype(int)
    right, bottom = np.ceil(points_xy.max(axis=0)).clip(0, last).astype(int) + 1
    inside = np.zeros((bottom - top, right - left), np.uint8)
    cv2.fillPoly(inside, [(points_xy - (left, top)).astype(np.int32)], (1,))
    return cv2.mean(values[top:bottom, left:right], inside)[0]
