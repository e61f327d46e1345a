"""Normalising and padding, straight into a new tensor."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from .geometry import Axes, Axis
from .headers import Refused


def mask(axes: Axes, rank: int) -> np.ndarray:
    inside = np.zeros([axis.canvas for axis in axes], np.uint8)
    inside[tuple(axis.covered for axis in axes)] = 1
    return inside.reshape(inside.shape[-rank:])


def _sources(axis: Axis, places: np.ndarray, border: str) -> np.ndarray:
    """The place on the canvas that each of these copies."""
    length, steps = axis.resized, places - axis.offset
    if border == "replicate" or length == 1:
        steps = steps.clip(0, length - 1)
    elif border == "circular":
        steps = steps % length
    else:
        repeats_edge = border == "symmetric"
        period = 2 * (length if repeats_edge else length - 1)
        steps = np.minimum(steps % period, period - repeats_edge - steps % period)
    return steps + axis.offset


class Normalizer:
    def __init__(self, spec: Any) -> None:
        self._spec = spec
        self._order = [2, 1, 0] if spec.color == "bgr" else list(range(spec.channels))
        self._borders = [spec.pad.depth_border or spec.pad.border, *[spec.pad.border] * 2]
        self._shift = np.multiply(spec.mean, spec.divide_by)
        self._scale = np.multiply(spec.std, spec.divide_by)
        table = (np.arange(256) - self._shift[:, None]) / self._scale[:, None]
        self._tables = table.astype(spec.dtype)

    def tensor(self, content: np.ndarray, axes: Axes, fill: Sequence[float]) -> np.ndarray:
        spec = self._spec
        if spec.dtype == "uint8" and spec.layout == "hwc":
            return self.levels(content, axes, fill)
        colour = np.array(fill, float)[self._order]
        if not spec.pad.after_normalize:
            colour = (colour - self._shift) / self._scale
        shape, position = (
            [axis.canvas for axis in axes],
            {"chw": 0, "tchw": 1, "hwc": 3}[spec.layout],
        )
        shape.insert(position, spec.channels)
        tensor = np.empty(shape, spec.dtype)
        planes = np.moveaxis(tensor, position, 0)

        rows = content.reshape(-1, *content.shape[2:])
        sources = cv2.split(rows) if rows.shape[2] <= 4 else np.moveaxis(rows, 2, 0)
        covered = tuple(axis.covered for axis in axes)
        for channel, plane in enumerate(planes):
            source = sources[self._order[channel]].reshape(content.shape[:3])
            self._normalize(source, channel, plane[covered])
            with np.errstate(over="ignore"):
                self._pad(plane, axes, colour[channel])
        if (content.dtype.kind == "f" or "fill" in spec.per_request) and np.isinf(tensor).any():
            raise Refused(f"its values would pass the largest {spec.dtype}; scale them down")
        return tensor.reshape(self._without_unit_axes(tensor.shape, position))

    def _without_unit_axes(self, shape: tuple[int, ...], position: int) -> list[int]:
        extent = [length for index, length in enumerate(shape) if index != position]
        extent = extent[-self._spec.axes :]
        extent.insert(position, self._spec.channels)
        return extent

    def _normalize(self, source: np.ndarray, channel: int, target: np.ndarray) -> None:
        shift, scale = self._shift[channel], self._scale[channel]
        if source.dtype != np.uint8:
            with np.errstate(over="ignore"):
                target[...] = (source.astype(np.float64) - shift) / scale
        elif (shift, scale) == (0, 1):
            target[...] = source
        elif not shift and target.dtype == np.float32:
            np.divide(source, scale, out=target, dtype=np.float32)
        else:
            # OpenCV copies the table's entries, so their type does not matter.
            bits = self._tables[channel].view(f"i{target.itemsize}")
            values = cv2.LUT(source.reshape(-1, source.shape[2]), bits)
            target[...] = values.view(target.dtype).reshape(source.shape)

    def levels(self, content: np.ndarray, axes: Axes, fill: Sequence[float]) -> np.ndarray:
        """uint8, with the channels last."""
        spec, rows = self._spec, content.reshape(-1, *content.shape[2:])
        if spec.color == "bgr":
            rows = cv2.cvtColor(rows, cv2.COLOR_RGB2BGR)
        elif rows.shape[2] > spec.channels:
            rows = cv2.cvtColor(rows, cv2.COLOR_RGBA2RGB)
        canvas = np.empty([*(axis.canvas for axis in axes), spec.channels], np.uint8)
        canvas[tuple(axis.covered for axis in axes)] = rows.reshape(*content.shape[:3], -1)
        # A whole row of the colour, since numpy repeats one pixel slowly.
        colour = np.array(fill, np.uint8)[self._order]
        self._pad(canvas, axes, np.tile(colour, (axes.width.canvas, 1)))
        return canvas.reshape(canvas.shape[-spec.axes - 1 :])

    def _pad(self, canvas: np.ndarray, axes: Axes, colour: Any) -> None:
        """From the last axis to the first, each over all that is written by then."""
        for index in (2, 1, 0):
            axis, border = axes[index], self._borders[index]
            written = canvas[tuple(earlier.covered for earlier in axes[:index])]
            for margin in (slice(0, axis.covered.start), slice(axis.covered.stop, axis.canvas)):
                place = (*[slice(None)] * index, margin)
                if margin.start == margin.stop:
                    continue
                if border == "constant":
                    written[place] = colour[margin] if index == 2 and np.ndim(colour) else colour
                else:
                    copied = _sources(axis, np.arange(margin.start, margin.stop), border)
                    written[place] = written[(*place[:-1], copied)]
