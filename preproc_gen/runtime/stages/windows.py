"""A part of the photo that a network is shown, and the way back from it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..operation import Tensors

# A rotated crop that is this much higher than wide is taken for a line that runs down the page.
_TALL = 1.5


@dataclass(frozen=True)
class Window:
    # 3x3, from the pixels of the cut to the photo's.
    to_photo: np.ndarray
    width: int
    height: int
    # "slice", "affine" or "perspective".
    way: str = "slice"
    # Anticlockwise, after the cut.
    quarter_turns: int = 0

    @classmethod
    def of_rectangle(cls, left: int, top: int, right: int, bottom: int) -> "Window":
        return cls(np.array([[1.0, 0, left], [0, 1, top], [0, 0, 1]]), right - left, bottom - top)

    @classmethod
    def of_corners(cls, corners: np.ndarray) -> "Window":
        """They go clockwise from the top left."""
        edges = np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1)
        width, height = (max(int(edges[start::2].max()), 1) for start in (0, 1))
        upright = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
        matrix = cv2.getPerspectiveTransform(upright, corners.astype(np.float32))
        return cls(matrix, width, height, "perspective", int(height >= _TALL * width))

    def upside_down(self) -> "Window":
        return replace(self, quarter_turns=(self.quarter_turns + 2) % 4)

    @property
    def origin(self) -> tuple[int, int]:
        return int(self.to_photo[0, 2]), int(self.to_photo[1, 2])

    def cut(self, photo: np.ndarray) -> np.ndarray:
        size, backward = (self.width, self.height), cv2.WARP_INVERSE_MAP
        if self.way == "slice":
            left, top = self.origin
            pixels = photo[top : top + self.height, left : left + self.width]
        elif self.way == "affine":
            pixels = cv2.warpAffine(
                photo, self.to_photo[:2], size, flags=cv2.INTER_LINEAR | backward
            )
        else:
            flags, border = cv2.INTER_CUBIC | backward, cv2.BORDER_REPLICATE
            pixels = cv2.warpPerspective(photo, self.to_photo, size, flags=flags, borderMode=border)
        return np.rot90(pixels, self.quarter_turns).copy() if self.quarter_turns else pixels

    def in_photo(self, points_xy: np.ndarray) -> np.ndarray:
        x, y = points_xy[..., 0], points_xy[..., 1]
        width, height = self.width, self.height
        x, y = [(x, y), (width - y, x), (width - x, height - y), (y, height - x)][
            self.quarter_turns
        ]
        mapped = np.stack([x, y, np.ones_like(x)], axis=-1) @ self.to_photo.T
        return (mapped[..., :2] / mapped[..., 2:]).astype(np.float32)

    def placed(self, answer: Tensors, photo: np.ndarray) -> Tensors:
        """The answer for this window, with its points in the photo's pixels."""
        moved = dict(answer)
        if "boxes" in answer:
            points = self.in_photo(box_corners(answer["boxes"])).clip(0, photo.shape[1::-1])
            moved["boxes"] = np.hstack([points.min(axis=1), points.max(axis=1)]).astype(np.float32)
        if "corners" in answer:
            moved["corners"] = self.in_photo(answer["corners"])
        if "keypoints" in answer:
            moved["keypoints"] = answer["keypoints"].copy()
            moved["keypoints"][..., :2] = self.in_photo(answer["keypoints"])
        if "mask_grid" in answer:
            view = [*answer["geometry"], *answer["mask_grid"], *self.origin]
            moved["mask_views"] = np.tile(np.array(view, np.int32), (len(answer["boxes"]), 1))
        return moved


def box_corners(boxes_xyxy: np.ndarray) -> np.ndarray:
    """[..., 4, 2], clockwise from the top left."""
    return boxes_xyxy[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]


def from_top_left(corners: np.ndarray) -> np.ndarray:
    """Four corners in any order, in whole pixels and clockwise from the top left."""
    by_x = np.rint(corners)[np.argsort(corners[:, 0], kind="stable")]
    left, right = (pair[np.argsort(pair[:, 1], kind="stable")] for pair in (by_x[:2], by_x[2:]))
    return np.array([left[0], right[0], right[1], left[1]])
