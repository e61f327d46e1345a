"""This module unpacks instance masks, which travel as low-resolution logits around each box."""

from dataclasses import dataclass, replace

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.protocol.geometry import BASE_ROW_LENGTH, Geometry, from_output
from preproc_gen.protocol.transport import Tensors


@dataclass(frozen=True, eq=False)
class PackedMask:
    """Holds one object's mask logits, and what is needed to place them on the source image."""

    logits: np.ndarray
    # The logits are a window on a coarse grid that covers the canvas. `origin` is the window's
    # first row and column, and `grid` is the whole grid's number of rows and columns.
    origin: tuple[int, int]
    grid: tuple[int, int]
    box_xyxy: np.ndarray
    geometry: Geometry
    # For a mask that was found in a tile or a region: that crop's geometry, and its left and top.
    view: Geometry | None = None
    shift: tuple[int, int] = (0, 0)

    def in_box(self) -> tuple[tuple[slice, slice], np.ndarray]:
        """Return the source rows and columns that the box covers, and the mask there."""
        left, top, right, bottom = np.ceil(self.box_xyxy).astype(int).tolist()
        geometry = self.view or self.geometry
        shift_x, shift_y = self.shift
        # The centre of each source pixel, on the network's canvas.
        scale_x = geometry.resized_width / geometry.source_width
        scale_y = geometry.resized_height / geometry.source_height
        canvas_x = (np.arange(left, right) - shift_x + 0.5) * scale_x + geometry.left
        canvas_y = (np.arange(top, bottom) - shift_y + 0.5) * scale_y + geometry.top
        # The same points among the logits, where a whole number is the centre of a cell.
        columns = canvas_x * self.grid[1] / geometry.canvas_width - 0.5 - self.origin[1]
        rows = canvas_y * self.grid[0] / geometry.canvas_height - 0.5 - self.origin[0]
        logits = _interpolate(self.logits.astype(np.float32), columns, axis=1)
        logits = _interpolate(logits, rows, axis=0)
        return (slice(top, bottom), slice(left, right)), logits > 0

    def expanded(self) -> np.ndarray:
        """Return the mask at the size of the whole source image."""
        mask = np.zeros((self.geometry.source_height, self.geometry.source_width), bool)
        box_slices, mask_in_box = self.in_box()
        mask[box_slices] = mask_in_box
        return mask


def _interpolate(values: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """Sample a 2D array linearly along one axis."""
    last = values.shape[axis] - 1
    positions = positions.clip(0, last)
    lower_indices = positions.astype(np.intp)
    slopes = np.diff(values, axis=axis, append=values.take([last], axis))
    # The result may be megabytes, so it is computed in place.
    result = slopes.take(lower_indices, axis)
    other_axis = 1 - axis
    result *= np.expand_dims((positions - lower_indices).astype(np.float32), other_axis)
    result += values.take(lower_indices, axis)
    return result


def unpack(outputs: Tensors, boxes_xyxy: np.ndarray, geometry: Geometry) -> list[PackedMask]:
    """Split the mask outputs of one image into a mask for each box."""
    masks, start = [], 0
    rows, columns = outputs[tensors.MASK_GRID].tolist()
    # There may be more windows than boxes, because a batch pads each output to its longest.
    windows = outputs[tensors.MASK_WINDOWS].tolist()
    for box, (top, left, height, width) in zip(boxes_xyxy, windows, strict=False):
        logits = outputs[tensors.MASK_LOGITS][start : start + height * width].reshape(height, width)
        masks.append(PackedMask(logits.copy(), (top, left), (rows, columns), box.copy(), geometry))
        start += height * width
    if tensors.MASK_VIEWS not in outputs:
        return masks
    # With tiles or later stages, each mask has the geometry of the crop that it was found in.
    for index, view in enumerate(outputs[tensors.MASK_VIEWS][: len(masks)]):
        view_geometry = from_output(view[:BASE_ROW_LENGTH], None)
        rows, columns, left, top = view[BASE_ROW_LENGTH:].tolist()
        masks[index] = replace(
            masks[index], view=view_geometry, grid=(rows, columns), shift=(left, top)
        )
    return masks
