"""Normalising and padding, straight into a new tensor."""

import operator
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from ..refusals import Refused
from .geometry import Axes, Axis
from .settings import Settings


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


@lru_cache(maxsize=256)
def _margins(axes: Axes) -> list[tuple[int, tuple[slice, ...]]]:
    """From the last axis to the first, each beside all that is written by then."""
    return [
        (index, (*(earlier.covered for earlier in axes[:index]), margin))
        for index, axis in reversed(list(enumerate(axes)))
        for margin in (slice(0, axis.covered.start), slice(axis.covered.stop, axis.canvas))
        if margin.start != margin.stop
    ]


class Normalizer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._order = [2, 1, 0] if settings.color == "bgr" else list(range(settings.channels))
        self._position = {"chw": 0, "tchw": 1, "hwc": 3}[settings.layout]
        # The transposition that brings the channels to the front.
        self._by_channel = sorted(range(4), key=lambda axis: axis != self._position)
        self._borders = [
            settings.pad.depth_border or settings.pad.border,
            *[settings.pad.border] * 2,
        ]
        self._shift = np.multiply(settings.mean, settings.divide_by).tolist()
        self._scale = np.multiply(settings.std, settings.divide_by).tolist()
        self._tables = [
            ((np.arange(256) - shift) / scale).astype(settings.dtype)
            for shift, scale in zip(self._shift, self._scale, strict=True)
        ]

    def tensor(self, content: np.ndarray, axes: Axes, fill: Sequence[float]) -> np.ndarray:
        settings = self._settings
        if settings.dtype == "uint8" and settings.layout == "hwc":
            return self.canvas(content, axes, fill)
        shape = [axis.canvas for axis in axes]
        extent = shape[-settings.axes :]
        for each in (shape, extent):
            each.insert(self._position, settings.channels)
        tensor = np.empty(shape, settings.dtype)
        planes = tensor.transpose(self._by_channel)

        inside = planes[(slice(None), *(axis.covered for axis in axes))]
        with np.errstate(over="ignore"):
            self._place(content, inside)
            for channel, own in enumerate(self._order):
                colour = fill[own]
                if not settings.pad.after_normalize:
                    colour = (colour - self._shift[channel]) / self._scale[channel]
                self._pad(planes[channel], axes, colour)
        if (content.dtype.kind == "f" or "fill" in settings.per_request) and np.isinf(tensor).any():
            raise Refused(f"its values would pass the largest {settings.dtype}; scale them down")
        return tensor.reshape(extent)

    def _place(self, content: np.ndarray, inside: np.ndarray) -> None:
        """`inside` is [channels, depth, height, width]."""
        rows = content.reshape(-1, *content.shape[2:])
        is_plain = inside.dtype == rows.dtype == np.uint8
        if is_plain and len(content) == 1 and rows.shape[2] == len(inside) == 3:
            targets = [inside[channel, 0] for channel in self._order]
            # OpenCV returns a new array in place of one that it cannot write to.
            if all(map(operator.is_, cv2.split(rows, targets), targets)):
                return
        sources = cv2.split(rows) if rows.shape[2] <= 4 else np.moveaxis(rows, 2, 0)
        for channel, own in enumerate(self._order):
            self._normalize(sources[own].reshape(content.shape[:3]), channel, inside[channel])

    def _normalize(self, source: np.ndarray, channel: int, target: np.ndarray) -> None:
        shift, scale = self._shift[channel], self._scale[channel]
        if source.dtype != np.uint8:
            target[...] = (source.astype(np.float64) - shift) / scale
        elif (shift, scale) == (0, 1):
            target[...] = source
        elif not shift and target.dtype == np.float32:
            # Two plain passes are faster than a division that converts as it goes.
            target[...] = source
            target /= np.float32(scale)
        else:
            # OpenCV copies the table's entries, so their type does not matter.
            bits = self._tables[channel].view(f"i{target.itemsize}")
            values = cv2.LUT(source.reshape(-1, source.shape[2]), bits)
            target[...] = values.view(target.dtype).reshape(source.shape)

    def canvas(self, content: np.ndarray, axes: Axes, fill: Sequence[float]) -> np.ndarray:
        """uint8, with the channels last."""
        settings, rows = self._settings, content.reshape(-1, *content.shape[2:])
        if settings.color == "bgr":
            rows = cv2.cvtColor(rows, cv2.COLOR_RGB2BGR)
        elif rows.shape[2] > settings.channels:
            rows = cv2.cvtColor(rows, cv2.COLOR_RGBA2RGB)
        canvas = np.empty([*(axis.canvas for axis in axes), settings.channels], np.uint8)
        canvas[tuple(axis.covered for axis in axes)] = rows.reshape(*content.shape[:3], -1)
        # A whole row of the colour, since numpy repeats one pixel slowly.
        row = bytes(int(fill[own]) for own in self._order) * axes.width.canvas
        self._pad(canvas, axes, np.frombuffer(row, np.uint8).reshape(-1, settings.channels))
        return canvas.reshape(canvas.shape[-settings.axes - 1 :])

    def _pad(self, canvas: np.ndarray, axes: Axes, colour: float | np.ndarray) -> None:
        for index, place in _margins(axes):
            border, margin = self._borders[index], place[-1]
            if border == "constant":
                canvas[place] = (
                    colour[margin] if index == 2 and isinstance(colour, np.ndarray) else colour
                )
            else:
                copied = _sources(axes[index], np.arange(margin.start, margin.stop), border)
                canvas[place] = canvas[(*place[:-1], copied)]
