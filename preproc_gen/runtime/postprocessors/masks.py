"""Instance masks, cut to their boxes and left at the prototypes' resolution."""

import math

import numpy as np

from .geometry import Geometry
from .interpolation import sampled

_FULL_SCALE = 32767


def _has_any(logits: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> bool:
    """Between cells the surface is bilinear, so it peaks at a cell or on the box's edge."""
    if logits[1:-1, 1:-1].max(initial=0) > 0:
        return True
    across = sampled(logits, np.arange(logits.shape[1]).clip(*columns), -1)
    return bool(sampled(across, np.arange(logits.shape[0]).clip(*rows), -2).max() > 0)


def packed_masks(
    coefficients: np.ndarray, prototypes: np.ndarray, boxes_xyxy: np.ndarray, geometry: Geometry
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Which of the boxes have any pixel in their mask, and the tensors for those."""
    grid = prototypes.shape[1:]
    # A pixel is in its box when x1 <= x < x2.
    pixels = np.ceil(boxes_xyxy).reshape(-1, 2, 2) - [[0], [1]]
    rows, columns = (geometry.on_grid(pixels[..., 1 - axis], axis, grid[axis]) for axis in (0, 1))
    kept, windows, blocks = [], [], [np.zeros(0, np.int16)]
    for index in np.flatnonzero((pixels[:, 1] >= pixels[:, 0]).all(axis=1)):
        (top, bottom), (left, right) = (
            (math.floor(first), math.ceil(last) + 1)
            for first, last in (rows[index], columns[index])
        )
        logits = np.einsum("c,cyx->yx", coefficients[index], prototypes[:, top:bottom, left:right])
        if _has_any(logits, rows[index] - top, columns[index] - left):
            kept.append(index)
            windows.append((top, left, *logits.shape))
            # Only the sign of the surface matters, so each mask has its own scale.
            blocks.append(
                np.rint(logits * (_FULL_SCALE / np.abs(logits).max())).astype(np.int16).ravel()
            )
    return np.array(kept, np.intp), {
        "mask_logits": np.concatenate(blocks),
        "mask_windows": np.array(windows, np.int32).reshape(-1, 4),
        "mask_grid": np.array(grid, np.int32),
    }
