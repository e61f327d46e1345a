"""An instance mask as it travels: logits at the model's resolution, around its box."""

from dataclasses import dataclass

import numpy as np

from preproc_gen import tensors
from preproc_gen.client.geometry import Geometry
from preproc_gen.client.transport import Tensors


@dataclass(frozen=True, eq=False)
class PackedMask:
    logits: np.ndarray
    # The row and column of its first cell, in a grid of so many cells over the canvas.
    origin: tuple[int, int]
    grid: tuple[int, int]
    box_xyxy: np.ndarray
    geometry: Geometry

    def in_box(self) -> tuple[tuple[slice, slice], np.ndarray]:
        """The rows and columns of the source image that the box covers, and the mask there."""
        left, top, right, bottom = np.ceil(self.box_xyxy).astype(int).tolist()
        where, values = self.geometry, self.logits.astype(np.float32)
        axes = (
            (
                1,
                left,
                right,
                where.resized_width / where.source_width,
                where.left,
                where.canvas_width,
            ),
            (
                0,
                top,
                bottom,
                where.resized_height / where.source_height,
                where.top,
                where.canvas_height,
            ),
        )
        for axis, start, end, scale, offset, canvas in axes:
            on_canvas = (np.arange(start, end) + 0.5) * scale + offset
            last = values.shape[axis] - 1
            cells = (on_canvas * self.grid[axis] / canvas - 0.5 - self.origin[axis]).clip(0, last)
            before = cells.astype(np.intp)
            steps = np.diff(values, axis=axis, append=values.take([last], axis)).take(before, axis)
            steps *= np.expand_dims((cells - before).astype(np.float32), 1 - axis)
            steps += values.take(before, axis)
            values = steps
        return (slice(top, bottom), slice(left, right)), values > 0

    def expanded(self) -> np.ndarray:
        mask = np.zeros((self.geometry.source_height, self.geometry.source_width), bool)
        place, inside = self.in_box()
        mask[place] = inside
        return mask


def unpack(outputs: Tensors, boxes_xyxy: np.ndarray, geometry: Geometry) -> list[PackedMask]:
    masks, start = [], 0
    rows, columns = outputs[tensors.MASK_GRID].tolist()
    for box, (top, left, height, width) in zip(
        boxes_xyxy, outputs[tensors.MASK_WINDOWS].tolist(), strict=False
    ):
        logits = outputs[tensors.MASK_LOGITS][start : start + height * width].reshape(height, width)
        masks.append(PackedMask(logits.copy(), (top, left), (rows, columns), box.copy(), geometry))
        start += height * width
    return masks
