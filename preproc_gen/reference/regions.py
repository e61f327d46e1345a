"""This module cuts tiles and regions with OpenCV, in the way that the upstream projects do.

It shares no code with the server, so that `verify` can compare the two.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from preproc_gen.spec.model import Spec
from preproc_gen.spec.stages import Tiles

# OpenCV refuses to warp an image that has a side of this length.
_WARP_LIMIT = 32767


@dataclass(frozen=True)
class Cut:
    """Holds the pixels of one tile or region, and where they came from."""

    rgb: np.ndarray
    # The 3x3 matrix from the photo's pixels to this cut's.
    matrix: np.ndarray

    def in_photo(self, points_xy: np.ndarray) -> np.ndarray:
        """Map points from this cut's pixels to the photo's."""
        if not points_xy.size:
            return points_xy
        flat = points_xy.reshape(1, -1, 2).astype(float)
        return cv2.perspectiveTransform(flat, np.linalg.inv(self.matrix)).reshape(points_xy.shape)

    def turned(self) -> "Cut":
        """Return this cut, turned anticlockwise by 90 degrees."""
        turn = np.array([[0, 1, 0], [-1, 0, self.rgb.shape[1]], [0, 0, 1]])
        return Cut(cv2.rotate(self.rgb, cv2.ROTATE_90_COUNTERCLOCKWISE), turn @ self.matrix)


def tiles_of(tiles: Tiles, rgb: np.ndarray, pads_strips: bool = False) -> Iterator[Cut]:
    """Yield the tiles of a photo, the smallest first. A text detector has its strips padded."""
    height, width = rgb.shape[:2]
    size = _page_tile_size(tiles.size, height, width) if tiles.pages else tiles.size
    doublings = max(math.ceil(math.log2(max(height, width) / size)), 0) if tiles.larger else 0
    for side in (size * 2**power for power in range(doublings + 1)):
        stride = max(side - round(side * tiles.overlap), 1)
        rows = max(math.ceil((height - side) / stride), 0) + 1
        columns = max(math.ceil((width - side) / stride), 0) + 1
        for row, column in np.ndindex(rows, columns):
            bottom, right = min(row * stride + side, height), min(column * stride + side, width)
            tile = _rectangle(rgb, max(right - side, 0), max(bottom - side, 0), right, bottom)
            yield _padded_strip(tile) if pads_strips else tile


def _page_tile_size(size: int, height: int, width: int) -> int:
    """Return the side of the tiles under `tiles.pages`, by the rule in the manual."""
    side = int(np.clip(min(height, width) * 3 // 2, size, max(2 * size, 4000)))
    return side if 4 * max(height, width) > 5 * side else max(height, width)


def _padded_strip(tile: Cut) -> Cut:
    """Pad a tile to a quarter as thick as it is long, with the median colour of its border."""
    rgb = tile.rgb
    height, width = rgb.shape[:2]
    rows, columns = max((width // 4 - height) // 2, 0), max((height // 4 - width) // 2, 0)
    border = np.vstack([rgb[[0, -1]].reshape(-1, 3), rgb[:, [0, -1]].reshape(-1, 3)])
    colour = np.floor(np.median(border, axis=0)).tolist()
    padded = cv2.copyMakeBorder(
        rgb, rows, rows, columns, columns, cv2.BORDER_CONSTANT, value=colour
    )
    return Cut(padded, _translation(columns, rows) @ tile.matrix)


def cut_region(stage: Spec, rgb: np.ndarray, detection: Mapping[str, np.ndarray]) -> Cut | None:
    """Return a later stage's region, or None for a face whose five points all coincide.

    `detection` has one row of `boxes`, and of `keypoints` or `corners` if the detector has them.
    """
    region = stage.region
    assert region
    margin = region.effective_margin
    x1, x2 = sorted(detection["boxes"][0::2].tolist())
    y1, y2 = sorted(detection["boxes"][1::2].tolist())
    if region.cut == "aligned":
        return _aligned(rgb, detection["keypoints"][:, :2].astype(float), stage)
    if region.cut == "quad":
        upright = [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
        corners = np.array(detection.get("corners", upright), float)
        if cut := _quad(rgb, corners + (corners - corners.mean(axis=0)) * 2 * margin):
            return cut

    margin_x, margin_y = margin * (x2 - x1), margin * (y2 - y1)
    x1, y1, x2, y2 = x1 - margin_x, y1 - margin_y, x2 + margin_x, y2 + margin_y
    if region.cut == "centered":
        width, height = stage.resize.width, stage.resize.height
        scale = min(width / max(x2 - x1, 1), height / max(y2 - y1, 1))
        left, top = width / 2 - scale * (x1 + x2) / 2, height / 2 - scale * (y1 + y2) / 2
        return _affine(rgb, np.array([[scale, 0, left], [0, scale, top], [0, 0, 1]]), stage)
    height, width = rgb.shape[:2]
    left, top = min(max(math.floor(x1), 0), width - 1), min(max(math.floor(y1), 0), height - 1)
    return _rectangle(rgb, left, top, max(math.ceil(x2), left + 1), max(math.ceil(y2), top + 1))


def _translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def _rectangle(rgb: np.ndarray, left: int, top: int, right: int, bottom: int) -> Cut:
    return Cut(rgb[top:bottom, left:right].copy(), _translation(-left, -top))


def _warp_source(
    rgb: np.ndarray, matrix: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return as much of the photo around a region as OpenCV can warp, and the matrix from it."""
    x, y, scale = np.linalg.solve(matrix, [size[0] / 2, size[1] / 2, 1])
    longest = _WARP_LIMIT - 1
    left = int(np.clip(x / scale - longest / 2, 0, max(rgb.shape[1] - longest, 0)))
    top = int(np.clip(y / scale - longest / 2, 0, max(rgb.shape[0] - longest, 0)))
    return rgb[top : top + longest, left : left + longest], matrix @ _translation(left, top)


def _affine(rgb: np.ndarray, matrix: np.ndarray, stage: Spec) -> Cut:
    size = (stage.resize.width, stage.resize.height)
    source, from_source = _warp_source(rgb, matrix, size)
    return Cut(cv2.warpAffine(source, from_source[:2], size), matrix)


def _aligned(rgb: np.ndarray, points_xy: np.ndarray, stage: Spec) -> Cut | None:
    """Warp a face by the least-squares similarity from its five points to the template."""
    assert stage.region
    equations = np.array([row for x, y in points_xy for row in ([x, -y, 1, 0], [y, x, 0, 1])])
    solution, _, rank, _ = np.linalg.lstsq(equations, np.array(stage.region.template), rcond=None)
    if rank < 4:
        return None
    cos, sin, left, top = solution
    return _affine(rgb, np.array([[cos, -sin, left], [sin, cos, top], [0, 0, 1]]), stage)


def _quad(rgb: np.ndarray, corners: np.ndarray) -> Cut | None:
    """Make a quadrilateral upright as PaddleOCR does, or return None if it is degenerate."""
    by_x = [(round(x), round(y)) for x, y in sorted(corners.tolist(), key=lambda point: point[0])]
    top_left, bottom_left = sorted(by_x[:2], key=lambda point: point[1])
    top_right, bottom_right = sorted(by_x[2:], key=lambda point: point[1])
    width = max(int(max(math.dist(top_left, top_right), math.dist(bottom_left, bottom_right))), 1)
    height = max(int(max(math.dist(top_left, bottom_left), math.dist(top_right, bottom_right))), 1)
    outline = np.array([top_left, top_right, bottom_right, bottom_left], np.float32)
    if len(cv2.convexHull(outline)) < 4:
        return None
    upright = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    matrix = cv2.getPerspectiveTransform(outline, upright)
    source, from_source = _warp_source(rgb, matrix, (width, height))
    pixels = cv2.warpPerspective(
        source, from_source, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    cut = Cut(pixels, matrix)
    return cut.turned() if height / width >= 1.5 else cut
