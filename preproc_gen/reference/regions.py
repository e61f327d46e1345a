"""Tiles and regions, cut as the upstream projects cut them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from preproc_gen.spec.model import Spec
from preproc_gen.spec.stages import Tiles


@dataclass(frozen=True)
class Cut:
    rgb: np.ndarray
    # From the photo's pixels to this cut's.
    matrix: np.ndarray

    def in_photo(self, points_xy: np.ndarray) -> np.ndarray:
        if not points_xy.size:
            return points_xy
        flat = points_xy.reshape(1, -1, 2).astype(float)
        return cv2.perspectiveTransform(flat, np.linalg.inv(self.matrix)).reshape(points_xy.shape)

    def turned(self) -> "Cut":
        """A quarter, anticlockwise."""
        turn = np.array([[0, 1, 0], [-1, 0, self.rgb.shape[1]], [0, 0, 1]])
        return Cut(cv2.rotate(self.rgb, cv2.ROTATE_90_COUNTERCLOCKWISE), turn @ self.matrix)


def _rectangle(rgb: np.ndarray, left: int, top: int, right: int, bottom: int) -> Cut:
    matrix = np.array([[1.0, 0, -left], [0, 1, -top], [0, 0, 1]])
    return Cut(rgb[top:bottom, left:right].copy(), matrix)


def tiles_of(rule: Tiles, rgb: np.ndarray) -> Iterator[Cut]:
    height, width = rgb.shape[:2]
    doublings = max(math.ceil(math.log2(max(height, width) / rule.size)), 0) if rule.larger else 0
    for side in (rule.size * 2**power for power in range(doublings + 1)):
        stride = max(side - round(side * rule.overlap), 1)
        rows, columns = (max(math.ceil((each - side) / stride), 0) + 1 for each in (height, width))
        for row, column in np.ndindex(rows, columns):
            bottom, right = min(row * stride + side, height), min(column * stride + side, width)
            yield _rectangle(rgb, max(right - side, 0), max(bottom - side, 0), right, bottom)


def _warped(rgb: np.ndarray, matrix: np.ndarray, stage: Spec) -> Cut:
    pixels = cv2.warpAffine(rgb, matrix, (stage.resize.width, stage.resize.height))
    return Cut(pixels, np.vstack([matrix, [0, 0, 1]]))


def _aligned(rgb: np.ndarray, points: np.ndarray, template: np.ndarray, stage: Spec) -> Cut | None:
    equations = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    (a, b, left, top), _, rank, _ = np.linalg.lstsq(np.array(equations), template, rcond=None)
    return _warped(rgb, np.array([[a, -b, left], [b, a, top]]), stage) if rank == 4 else None


def _quad(rgb: np.ndarray, corners: np.ndarray) -> Cut | None:
    points = [(round(x), round(y)) for x, y in sorted(corners.tolist(), key=lambda each: each[0])]
    top_left, bottom_left = sorted(points[:2], key=lambda each: each[1])
    top_right, bottom_right = sorted(points[2:], key=lambda each: each[1])
    width = max(int(max(math.dist(top_left, top_right), math.dist(bottom_left, bottom_right))), 1)
    height = max(int(max(math.dist(top_left, bottom_left), math.dist(top_right, bottom_right))), 1)
    source = np.array([top_left, top_right, bottom_right, bottom_left], np.float32)
    goal = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    if len(cv2.convexHull(source)) < 4:
        return None
    matrix = cv2.getPerspectiveTransform(source, goal)
    pixels = cv2.warpPerspective(
        rgb, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return Cut(pixels, matrix).turned() if height / width >= 1.5 else Cut(pixels, matrix)


def region_of(stage: Spec, rgb: np.ndarray, found: dict[str, np.ndarray]) -> Cut | None:
    """`found` has one detection's `boxes`, and any `keypoints` or `corners`."""
    region = stage.region
    assert region
    (x1, x2), (y1, y2) = (sorted(found["boxes"][start::2].tolist()) for start in (0, 1))
    if region.cut == "aligned":
        return _aligned(
            rgb, found["keypoints"][:, :2].astype(float), np.array(region.template), stage
        )
    if region.cut == "quad":
        corners = np.array(found.get("corners", [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]), float)
        if cut := _quad(rgb, corners + (corners - corners.mean(axis=0)) * 2 * region.growth):
            return cut
    across, down = region.growth * (x2 - x1), region.growth * (y2 - y1)
    x1, y1, x2, y2 = x1 - across, y1 - down, x2 + across, y2 + down
    if region.cut == "centered":
        width, height = stage.resize.width, stage.resize.height
        scale = min(width / max(x2 - x1, 1), height / max(y2 - y1, 1))
        left, top = width / 2 - scale * (x1 + x2) / 2, height / 2 - scale * (y1 + y2) / 2
        return _warped(rgb, np.array([[scale, 0, left], [0, scale, top]]), stage)
    height, width = rgb.shape[:2]
    left, top = min(max(math.floor(x1), 0), width - 1), min(max(math.floor(y1), 0), height - 1)
    return _rectangle(rgb, left, top, max(math.ceil(x2), left + 1), max(math.ceil(y2), top + 1))
