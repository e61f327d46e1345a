"""This module cuts tiles and regions with OpenCV, in the way that the upstream projects do.

A region is the part of the photo that a later stage receives for one detected box. This module
shares no code with the server, so that `verify` can compare the two.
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
# PaddleOCR takes a line whose height is this many times its width for vertical text, and turns it.
_VERTICAL_TEXT_RATIO = 1.5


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
    """Yield the tiles of a photo, the smallest first.

    With `pads_strips`, which a text detector needs, very thin tiles are padded.
    """
    height, width = rgb.shape[:2]
    size = _page_tile_size(tiles.size, height, width) if tiles.pages else tiles.size
    sides = [size]
    while tiles.larger and sides[-1] < max(height, width):
        sides.append(2 * sides[-1])
    for side in sides:
        stride = max(side - round(side * tiles.overlap), 1)
        rows = max(math.ceil((height - side) / stride), 0) + 1
        columns = max(math.ceil((width - side) / stride), 0) + 1
        for row, column in np.ndindex(rows, columns):
            # A tile that would cross the photo's edge is moved back inside.
            bottom = min(row * stride + side, height)
            right = min(column * stride + side, width)
            tile = _rectangle(rgb, max(right - side, 0), max(bottom - side, 0), right, bottom)
            yield _padded_strip(tile) if pads_strips else tile


def _page_tile_size(size: int, height: int, width: int) -> int:
    """Return the side of the tiles under `tiles.pages`, by the rule in docs/guides/stages.md."""
    short_side, long_side = sorted((height, width))
    largest_side = max(2 * size, 4000)
    side = int(np.clip(short_side * 3 // 2, size, largest_side))
    if long_side <= 1.25 * side:
        # A photo that is only a little longer than a tile stays in one piece.
        return long_side
    return side


def _padded_strip(tile: Cut) -> Cut:
    """Pad a thin tile's short side to a quarter of its long side, in its border's median colour."""
    rgb = tile.rgb
    height, width = rgb.shape[:2]
    rows = max((width // 4 - height) // 2, 0)
    columns = max((height // 4 - width) // 2, 0)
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
        from_centre = corners - corners.mean(axis=0)
        if cut := _quad(rgb, corners + from_centre * 2 * margin):
            return cut
        # A degenerate quadrilateral is cut as a plain box, below.

    margin_x, margin_y = margin * (x2 - x1), margin * (y2 - y1)
    x1, y1, x2, y2 = x1 - margin_x, y1 - margin_y, x2 + margin_x, y2 + margin_y
    if region.cut == "centered":
        width, height = stage.resize.width, stage.resize.height
        scale = min(width / max(x2 - x1, 1), height / max(y2 - y1, 1))
        left, top = width / 2 - scale * (x1 + x2) / 2, height / 2 - scale * (y1 + y2) / 2
        return _affine(rgb, np.array([[scale, 0, left], [0, scale, top], [0, 0, 1]]), stage)
    height, width = rgb.shape[:2]
    # The box grows to whole pixels, and keeps at least one pixel of the photo.
    left = min(max(math.floor(x1), 0), width - 1)
    top = min(max(math.floor(y1), 0), height - 1)
    right = max(math.ceil(x2), left + 1)
    bottom = max(math.ceil(y2), top + 1)
    return _rectangle(rgb, left, top, right, bottom)


def _translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def _rectangle(rgb: np.ndarray, left: int, top: int, right: int, bottom: int) -> Cut:
    return Cut(rgb[top:bottom, left:right].copy(), _translation(-left, -top))


def _warp_source(
    rgb: np.ndarray, matrix: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Crop the photo around a region to a size that OpenCV can warp.

    `matrix` maps the photo to the region, and `size` is the region's width and height. Returns the
    cropped photo, and the matrix that maps it to the region.
    """
    # This is the region's centre in the photo, in homogeneous coordinates.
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
    # The unknowns are (cos, sin, left, top), where cos and sin include the scale. Each point gives
    # one equation for the template's x, and one for its y.
    equations = []
    for x, y in points_xy:
        equations += [[x, -y, 1, 0], [y, x, 0, 1]]
    template = np.array(stage.region.template)
    solution, _, rank, _ = np.linalg.lstsq(np.array(equations), template, rcond=None)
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
    # Rounding the corners of a very thin box can flatten its outline, cross it or mirror it.
    is_clockwise = cv2.contourArea(outline, oriented=True) > 0
    if len(cv2.convexHull(outline)) < 4 or not cv2.isContourConvex(outline) or not is_clockwise:
        return None
    upright = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    matrix = cv2.getPerspectiveTransform(outline, upright)
    source, from_source = _warp_source(rgb, matrix, (width, height))
    pixels = cv2.warpPerspective(
        source, from_source, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    cut = Cut(pixels, matrix)
    return cut.turned() if height / width >= _VERTICAL_TEXT_RATIO else cut
