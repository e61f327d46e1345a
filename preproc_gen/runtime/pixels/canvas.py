"""This module normalises and pads the resized content, writing straight into the output tensor."""

import operator
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from ..refusals import Refused
from .geometry import Axes, Axis
from .settings import Settings

# Where each layout puts the channels among depth, height and width.
_CHANNEL_AXES = {"chw": 0, "tchw": 1, "hwc": 3}
_WIDTH_AXIS = 2


def content_mask(axes: Axes, rank: int) -> np.ndarray:
    """Return a mask of `rank` axes that is 1 on the content and 0 on the padding."""
    inside = np.zeros([axis.canvas for axis in axes], np.uint8)
    inside[tuple(axis.covered for axis in axes)] = 1
    return inside.reshape(inside.shape[-rank:])


class Normalizer:
    """Builds output tensors from resized content [depth, height, width, channels]."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        pad = settings.pad
        # The source channel that each output channel comes from.
        self._source_channels = (
            [2, 1, 0] if settings.color == "bgr" else list(range(settings.channels))
        )
        self._channel_axis = _CHANNEL_AXES[settings.layout]
        other_axes = [axis for axis in range(4) if axis != self._channel_axis]
        self._channels_first = [self._channel_axis, *other_axes]
        # How the padding is filled along the depth, the height and the width.
        self._borders = [pad.depth_border or pad.border, pad.border, pad.border]
        # An output value is (source value - shift) / scale.
        self._shift = np.multiply(settings.mean, settings.divide_by).tolist()
        self._scale = np.multiply(settings.std, settings.divide_by).tolist()
        # For each output channel, the output value of each of the 256 source values.
        self._lookup_tables = [
            ((np.arange(256) - shift) / scale).astype(settings.dtype)
            for shift, scale in zip(self._shift, self._scale, strict=True)
        ]

    def tensor(self, content: np.ndarray, axes: Axes, fill: Sequence[float]) -> np.ndarray:
        """Return the network's input, normalised and padded, in the spec's layout and type."""
        settings = self._settings
        if settings.dtype == "uint8" and settings.layout == "hwc":
            return self.canvas(content, axes, fill)
        # The tensor is built with all four axes, and loses the unused ones only at the end.
        full_shape = [axis.canvas for axis in axes]
        output_shape = full_shape[-settings.axes :]
        full_shape.insert(self._channel_axis, settings.channels)
        output_shape.insert(self._channel_axis, settings.channels)
        tensor = np.empty(full_shape, settings.dtype)
        # Whatever the layout, this view of the tensor is [channels, depth, height, width].
        planes = tensor.transpose(self._channels_first)

        covered = planes[(slice(None), *(axis.covered for axis in axes))]
        with np.errstate(over="ignore"):
            self._write_content(content, covered)
            for channel, source_channel in enumerate(self._source_channels):
                value = fill[source_channel]
                if not settings.pad.after_normalize:
                    value = (value - self._shift[channel]) / self._scale[channel]
                self._write_padding(planes[channel], axes, value)
        # `generate` has already checked that whole-number input and the spec's fill stay finite.
        may_overflow = content.dtype.kind == "f" or "fill" in settings.per_request
        if may_overflow and np.isinf(tensor).any():
            raise Refused(f"its values would pass the largest {settings.dtype}; scale them down")
        return tensor.reshape(output_shape)

    def canvas(self, content: np.ndarray, axes: Axes, fill: Sequence[float]) -> np.ndarray:
        """Return the padded image before normalising: uint8, with the channels last."""
        settings = self._settings
        # OpenCV takes one image at a time, so all frames are joined into one tall image.
        rows = content.reshape(-1, *content.shape[2:])
        if settings.color == "bgr":
            rows = cv2.cvtColor(rows, cv2.COLOR_RGB2BGR)
        elif rows.shape[2] > settings.channels:
            rows = cv2.cvtColor(rows, cv2.COLOR_RGBA2RGB)
        canvas = np.empty([*(axis.canvas for axis in axes), settings.channels], np.uint8)
        canvas[tuple(axis.covered for axis in axes)] = rows.reshape(*content.shape[:3], -1)
        # numpy repeats a single pixel slowly, so it gets a whole row of the fill.
        pixel = bytes(int(fill[channel]) for channel in self._source_channels)
        fill_row = np.frombuffer(pixel * axes.width.canvas, np.uint8).reshape(-1, settings.channels)
        self._write_padding(canvas, axes, fill_row)
        return canvas.reshape(canvas.shape[-settings.axes - 1 :])

    def _write_content(self, content: np.ndarray, planes: np.ndarray) -> None:
        """Normalise the content into `planes`, which is [channels, depth, height, width]."""
        rows = content.reshape(-1, *content.shape[2:])
        is_plain_copy = planes.dtype == rows.dtype == np.uint8
        if is_plain_copy and len(content) == 1 and rows.shape[2] == len(planes) == 3:
            targets = [planes[channel, 0] for channel in self._source_channels]
            written = cv2.split(rows, targets)
            # OpenCV returns a new array in place of a target that it cannot write to.
            if all(map(operator.is_, written, targets)):
                return
        sources = cv2.split(rows) if rows.shape[2] <= 4 else np.moveaxis(rows, 2, 0)
        for channel, source_channel in enumerate(self._source_channels):
            source = sources[source_channel].reshape(content.shape[:3])
            self._normalize(source, channel, planes[channel])

    def _normalize(self, source: np.ndarray, channel: int, target: np.ndarray) -> None:
        """Write one normalised channel into `target`, in the fastest way that is exact."""
        shift, scale = self._shift[channel], self._scale[channel]
        if source.dtype != np.uint8:
            target[...] = (source.astype(np.float64) - shift) / scale
        elif (shift, scale) == (0, 1):
            target[...] = source
        elif shift == 0 and target.dtype == np.float32:
            # Two plain passes are faster than one division that also converts.
            target[...] = source
            target /= np.float32(scale)
        else:
            # cv2.LUT only copies entries, so a float16 table can pass as integers of its size.
            table = self._lookup_tables[channel].view(f"i{target.itemsize}")
            values = cv2.LUT(source.reshape(-1, source.shape[2]), table)
            target[...] = values.view(target.dtype).reshape(source.shape)

    def _write_padding(self, canvas: np.ndarray, axes: Axes, fill: float | np.ndarray) -> None:
        """Fill the margins around the content. `fill` is one value, or a whole row of pixels."""
        for axis_index, region in _margins(axes):
            border, margin = self._borders[axis_index], region[-1]
            if border != "constant":
                positions = np.arange(margin.start, margin.stop)
                originals = _copied_positions(axes[axis_index], positions, border)
                canvas[region] = canvas[(*region[:-1], originals)]
            elif axis_index == _WIDTH_AXIS and isinstance(fill, np.ndarray):
                canvas[region] = fill[margin]
            else:
                canvas[region] = fill


@lru_cache(maxsize=256)
def _margins(axes: Axes) -> list[tuple[int, tuple[slice, ...]]]:
    """Return the axis and the region of each margin of padding, from the width to the depth.

    In this order, a border that copies pixels reads only what has been written before it.
    """
    margins = []
    for index, axis in reversed(list(enumerate(axes))):
        outer_content = [outer.covered for outer in axes[:index]]
        for margin in (slice(0, axis.covered.start), slice(axis.covered.stop, axis.canvas)):
            if margin.start != margin.stop:
                margins.append((index, (*outer_content, margin)))
    return margins


def _copied_positions(axis: Axis, positions: np.ndarray, border: str) -> np.ndarray:
    """Return the position in the content that each position in a margin copies."""
    length = axis.resized
    # These indices count from the start of the content, so at first they all lie outside it.
    indices = positions - axis.offset
    if border == "replicate" or length == 1:
        indices = indices.clip(0, length - 1)
    elif border == "circular":
        indices = indices % length
    else:
        # Mirroring repeats after going there and back. "symmetric" repeats the edge pixel too.
        repeated_pixels = 1 if border == "symmetric" else 0
        period = 2 * (length - 1 + repeated_pixels)
        in_period = indices % period
        indices = np.minimum(in_period, period - repeated_pixels - in_period)
    return indices + axis.offset
