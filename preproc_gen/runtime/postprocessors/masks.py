"""This module computes instance masks, and packs them into small tensors for the response.

The network outputs a few small prototype masks, and each box's mask is a weighted sum of them.
Masks at the size of a photo would take hundreds of megabytes. So for each box, the server sends
only the logits of the prototype cells under it. The client enlarges them and thresholds at 0.
"""

import math

import numpy as np

from .geometry import Geometry
from .interpolation import interpolate

_INT16_MAX = 32767


def _has_any_pixel(logits: np.ndarray, row_range: np.ndarray, column_range: np.ndarray) -> bool:
    """Return whether the enlarged logits are above 0 anywhere in the box.

    They are bilinear between the cells, so their maximum lies at a cell or on the box's edge.
    """
    if logits[1:-1, 1:-1].max(initial=0) > 0:
        return True
    rows = np.arange(logits.shape[0]).clip(*row_range)
    columns = np.arange(logits.shape[1]).clip(*column_range)
    return bool(interpolate(interpolate(logits, columns, -1), rows, -2).max() > 0)


def pack_masks(
    coefficients: np.ndarray, prototypes: np.ndarray, boxes_xyxy: np.ndarray, geometry: Geometry
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the indices of the boxes whose masks are not empty, and the tensors for those."""
    grid_height, grid_width = prototypes.shape[1:]
    # A pixel is in its box when x1 <= x < x2, so the last pixel is ceil(x2) - 1. The axes of this
    # array are [box, first or last pixel, x or y].
    pixel_ranges = np.ceil(boxes_xyxy).reshape(-1, 2, 2) - [[0], [1]]
    row_ranges = geometry.positions_on_grid(pixel_ranges[..., 1], 0, grid_height)
    column_ranges = geometry.positions_on_grid(pixel_ranges[..., 0], 1, grid_width)
    has_pixels = (pixel_ranges[:, 1] >= pixel_ranges[:, 0]).all(axis=1)

    kept, windows, blocks = [], [], [np.zeros(0, np.int16)]
    for index in np.flatnonzero(has_pixels):
        row_range, column_range = row_ranges[index], column_ranges[index]
        top, bottom = math.floor(row_range[0]), math.ceil(row_range[1]) + 1
        left, right = math.floor(column_range[0]), math.ceil(column_range[1]) + 1
        logits = np.einsum("c,cyx->yx", coefficients[index], prototypes[:, top:bottom, left:right])
        if _has_any_pixel(logits, row_range - top, column_range - left):
            kept.append(index)
            windows.append((top, left, *logits.shape))
            # Only the sign of the logits matters, so each mask is scaled to fill 16 bits.
            scale = _INT16_MAX / np.abs(logits).max()
            blocks.append(np.rint(logits * scale).astype(np.int16).ravel())
    return np.array(kept, np.intp), {
        "mask_logits": np.concatenate(blocks),
        "mask_windows": np.array(windows, np.int32).reshape(-1, 4),
        "mask_grid": np.array([grid_height, grid_width], np.int32),
    }
