"""This module cuts a part out of a photo for a network, and maps its results back to the photo."""

from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np

from ..operation import Tensors
from ..refusals import Refused

# A rotated crop that is this many times as high as it is wide holds a line that runs downward.
_TALL_ASPECT = 1.5
# OpenCV's warps hold coordinates in 16 bits, so no side of their input or output may exceed this.
_LONGEST_WARP_SIDE = 32766
# The cubic filter reads this many pixels beyond the point that it samples, rounded up.
_FILTER_REACH = 3


@dataclass(frozen=True)
class Window:
    """Describes one tile or region: where it lies in the photo, and how it is cut out."""

    # The 3x3 matrix from the crop's pixels, before any turn, to the photo's.
    to_photo: np.ndarray
    width: int
    height: int
    method: Literal["slice", "affine", "perspective"] = "slice"
    # How many times the crop is turned anticlockwise by 90 degrees, after it is cut.
    quarter_turns: int = 0

    @classmethod
    def of_rectangle(cls, left: int, top: int, right: int, bottom: int) -> "Window":
        """Return an upright window, which is cut without resampling."""
        return cls(np.array([[1.0, 0, left], [0, 1, top], [0, 0, 1]]), right - left, bottom - top)

    @classmethod
    def of_corners(cls, corners: np.ndarray) -> "Window":
        """Return the window that makes a quadrilateral upright, as PaddleOCR does.

        The corners go clockwise from the top left.
        """
        top, right, bottom, left = np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1)
        width, height = max(int(max(top, bottom)), 1), max(int(max(left, right)), 1)
        upright = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
        matrix = cv2.getPerspectiveTransform(upright, corners.astype(np.float32))
        quarter_turns = 1 if height >= _TALL_ASPECT * width else 0
        return cls(matrix, width, height, "perspective", quarter_turns)

    def upside_down(self) -> "Window":
        """Return the same window, turned by 180 degrees."""
        return replace(self, quarter_turns=(self.quarter_turns + 2) % 4)

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """Return the left, top, right and bottom of an upright window in the photo."""
        left, top = int(self.to_photo[0, 2]), int(self.to_photo[1, 2])
        return left, top, left + self.width, top + self.height

    @property
    def crop_size(self) -> tuple[int, int]:
        """Return the width and height of what `cut` returns."""
        return (self.height, self.width) if self.quarter_turns % 2 else (self.width, self.height)

    @property
    def baseline(self) -> complex:
        """Return the crop's top edge, from left to right, as a vector x + iy in the photo."""
        start, end = self.in_photo(np.array([[0, 0], [self.crop_size[0], 0]]))
        return complex(*(end - start))

    def cut(self, photo: np.ndarray) -> np.ndarray:
        """Return the window's pixels, which may be a view of the photo. Raises Refused."""
        crop = self._slice(photo) if self.method == "slice" else self._warp(photo)
        return np.rot90(crop, self.quarter_turns).copy() if self.quarter_turns else crop

    def _slice(self, photo: np.ndarray) -> np.ndarray:
        """Cut a rectangle. Any part beyond the photo gets the median colour of the rest's edge."""
        left, top, right, bottom = self.frame
        inside = photo[max(top, 0) : bottom, max(left, 0) : right]
        height, width = inside.shape[:2]
        if (width, height) == (self.width, self.height):
            return inside
        border = np.concatenate([inside[0], inside[-1], inside[:, 0], inside[:, -1]])
        crop = np.full((self.height, self.width, 3), np.median(border, axis=0), photo.dtype)
        first_row, first_column = max(-top, 0), max(-left, 0)
        crop[first_row : first_row + height, first_column : first_column + width] = inside
        return crop

    def _warp(self, photo: np.ndarray) -> np.ndarray:
        """Cut a window that is scaled or rotated, by resampling the photo."""
        size, matrix = (self.width, self.height), self.to_photo
        if max(photo.shape) > _LONGEST_WARP_SIDE:
            photo, matrix = self._part_to_warp(photo)
        if max(*photo.shape, *size) > _LONGEST_WARP_SIDE:
            raise Refused(
                f"it has a region over {_LONGEST_WARP_SIDE} pixels long, which cannot be warped; "
                "shrink the image, or set region.cut to box"
            )
        if self.method == "affine":
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(photo, matrix[:2], size, flags=flags)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(
            photo, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE
        )

    def _part_to_warp(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the part of the photo that the warp reads, and the matrix into that part."""
        corners = self.in_photo(box_corners(np.array([0, 0, *self.crop_size])))
        photo_height, photo_width = photo.shape[:2]
        photo_size = np.array([photo_width, photo_height])
        start = (corners.min(axis=0) - _FILTER_REACH).clip(0, photo_size - 1).astype(int)
        end = (corners.max(axis=0) + _FILTER_REACH).clip(start + 1, photo_size).astype(int)
        (left, top), (right, bottom) = start, end
        shift = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]])
        return photo[top:bottom, left:right], shift @ self.to_photo

    def in_photo(self, points_xy: np.ndarray) -> np.ndarray:
        """Map points from the crop's pixels to the photo's."""
        x, y = points_xy[..., 0], points_xy[..., 1]
        if self.quarter_turns == 1:
            x, y = self.width - y, x
        elif self.quarter_turns == 2:
            x, y = self.width - x, self.height - y
        elif self.quarter_turns == 3:
            x, y = y, self.height - x
        mapped = np.stack([x, y, np.ones_like(x)], axis=-1) @ self.to_photo.T
        return (mapped[..., :2] / mapped[..., 2:]).astype(np.float32)

    def result_in_photo(self, result: Tensors, photo: np.ndarray) -> Tensors:
        """Return a network's result for this window, with its coordinates in the photo's pixels."""
        mapped = dict(result)
        if "boxes" in result:
            mapped["boxes"] = boxes_around(self.in_photo(box_corners(result["boxes"])), photo)
        if "corners" in result:
            mapped["corners"] = self.in_photo(result["corners"])
        if "keypoints" in result:
            mapped["keypoints"] = result["keypoints"].copy()
            mapped["keypoints"][..., :2] = self.in_photo(result["keypoints"])
        if "mask_grid" in result:
            # A mask stays on its own window's grid, and this row tells the client where that lies.
            left, top, _, _ = self.frame
            view = [*result["geometry"][:8], *result["mask_grid"], left, top]
            mapped["mask_views"] = np.tile(np.array(view, np.int32), (len(result["boxes"]), 1))
        return mapped


def box_corners(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return the [..., 4, 2] corners of upright boxes, clockwise from the top left."""
    return boxes_xyxy[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]


def boxes_around(corners: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """Return the upright box around each set of corners, clipped to the photo."""
    photo_height, photo_width = photo.shape[:2]
    corners = corners.clip(0, (photo_width, photo_height))
    return np.hstack([corners.min(axis=1), corners.max(axis=1)]).astype(np.float32)


def from_top_left(corners: np.ndarray) -> np.ndarray:
    """Round four corners to whole pixels, and sort them clockwise from the top left."""
    by_x = np.rint(corners)[np.argsort(corners[:, 0], kind="stable")]
    left_pair, right_pair = by_x[:2], by_x[2:]
    top_left, bottom_left = left_pair[np.argsort(left_pair[:, 1], kind="stable")]
    top_right, bottom_right = right_pair[np.argsort(right_pair[:, 1], kind="stable")]
    return np.array([top_left, top_right, bottom_right, bottom_left])
