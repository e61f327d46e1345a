"""An instance mask as it travels: logits at the model's resolution, around its box."""

from dataclasses import dataclass, replace

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.protocol.geometry import Geometry, from_output
from preproc_gen.protocol.transport import Tensors


@dataclass(frozen=True, eq=False)
class PackedMask:
    logits: np.ndarray
    # The row and column of its first cell, in a grid of so many cells over the canvas.
    origin: tuple[int, int]
    grid: tuple[int, int]
    box_xyxy: np.ndarray
    geometry: Geometry
    # For the mask of a tile or a region: that part's own geometry, and its left and top.
    view: Geometry | None = None
    shift: tuple[int, int] = (0, 0)

    def in_box(self) -> tuple[tuple[slice, slice], np.ndarray]:
        """The rows and columns of the source image that the box covers, and the mask there."""
        left, top, right, bottom = np.ceil(self.box_xyxy).astype(int).tolist()
        where, values = self.view or self.geometry, self.logits.astype(np.float32)
        across = where.resized_width / where.source_width, where.left, where.canvas_width
        down = where.resized_height / where.source_height, where.top, where.canvas_height
        axes = ((1, np.arange(left, right), *across), (0, np.arange(top, bottom), *down))
        for axis, pixels, scale, offset, canvas in axes:
            on_canvas = (pixels - self.shift[1 - axis] + 0.5) * scale + offset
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
    for index, view in enumerate(outputs.get(tensors.MASK_VIEWS, np.zeros(0))[: len(masks)]):
        rows, columns, left, top = view[8:].tolist()
        own = from_output(view[:8], None)
        masks[index] = replace(masks[index], view=own, grid=(rows, columns), shift=(left, top))
    return masks
