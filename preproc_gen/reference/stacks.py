"""This module places, resizes and pads clips, volumes and signals, with numpy.

Each is held as a stack, which is an array [depth, height, width, channels]. A clip's depth is its
number of frames. A signal has a depth and a height of 1.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from preproc_gen.reference.filters import rounded_to
from preproc_gen.reference.geometry import ROUNDINGS, Placement, place, place_on_axis
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Margins

_NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}


class Depth(NamedTuple):
    """Holds the four numbers that a clip or a volume adds to `geometry`."""

    source_depth: int
    resized_depth: int
    front: int
    canvas_depth: int

    @property
    def content(self) -> slice:
        """Return the frames or slices of the canvas that are not padding."""
        return slice(self.front, self.front + self.resized_depth)


def place_stack(spec: Spec, depth: int, height: int, width: int) -> tuple[Placement, Depth]:
    """Return where a clip, a volume or a signal lies on the canvas."""
    if spec.input == "clip":
        margins = spec.pad.margins or Margins()
        frames = spec.clip.frames or depth
        canvas_depth = margins.front + frames + margins.back
        in_depth = Depth(depth, min(depth, frames), margins.front, canvas_depth)
        return place(spec, height, width), in_depth

    new_depth, new_height, new_width = _resized_sizes(spec, depth, height, width)
    top, canvas_height = place_on_axis(spec, "height", new_height)
    left, canvas_width = place_on_axis(spec, "width", new_width)
    front, canvas_depth = 0, 1
    if spec.input == "volume":
        front, canvas_depth = place_on_axis(spec, "depth", new_depth)
    return (
        Placement(height, width, new_height, new_width, top, left, canvas_height, canvas_width),
        Depth(depth, new_depth, front, canvas_depth),
    )


def _resized_sizes(spec: Spec, depth: int, height: int, width: int) -> list[int]:
    """Return the depth, height and width to which a volume or a signal is resized."""
    rule = spec.resize
    source = np.array([depth, height, width])
    target = np.array([rule.depth or 1, rule.height, rule.width])
    if rule.mode == "stretch":
        return target.tolist()
    if rule.mode == "not_larger" and spec.input == "volume":
        ratio = (target / source).min()
        if not rule.upscale:
            ratio = min(ratio, 1)
        rounded = [ROUNDINGS[rule.rounding](side) for side in (source * ratio).tolist()]
        return np.clip(rounded, 1, target).tolist()
    return source.tolist()


def choose_frames(spec: Spec, clip: np.ndarray) -> np.ndarray:
    """Return the frames of a clip that the network gets."""
    available = len(clip)
    kept = min(spec.clip.frames or available, available)
    if spec.clip.sampling == "uniform":
        # The 1e-9 keeps a whole number that floating point has computed slightly too small.
        return clip[(np.linspace(0, available - 1, kept) + 1e-9).astype(int)]
    start = (available - kept) // 2 if spec.clip.sampling == "center" else 0
    return clip[start : start + kept]


def interpolate(stack: np.ndarray, sizes: Sequence[int], filter_name: str) -> np.ndarray:
    """Resize as torch.nn.functional.interpolate does in its "trilinear" or "nearest" mode."""
    values = stack.astype(np.float64)
    for axis, new_length in enumerate(sizes):
        length = values.shape[axis]
        slices = np.moveaxis(values, axis, 0)
        if filter_name == "opencv_nearest":
            slices = slices[[index * length // new_length for index in range(new_length)]]
        else:
            # This is where the centre of each new slice lies among the source's slices.
            centres = np.interp(np.arange(new_length) + 0.5, [0, new_length], [-0.5, length - 0.5])
            fraction, whole = np.modf(centres.clip(0, length - 1))
            before = whole.astype(int)
            change_to_next = np.diff(slices, axis=0, append=slices[-1:])
            slices = slices[before] + change_to_next[before] * fraction[:, None, None, None]
        values = np.moveaxis(slices, 0, axis)
    return rounded_to(stack.dtype, values)


def pad_stack(
    spec: Spec, content: np.ndarray, placement: Placement, depth: Depth, fill: Sequence[float]
) -> np.ndarray:
    """Pad a stack's height and width, and then its depth, which may have another border."""
    rows, columns = placement.content
    top_and_bottom = (rows.start, placement.canvas_height - rows.stop)
    left_and_right = (columns.start, placement.canvas_width - columns.stop)
    front_and_back = (depth.front, depth.canvas_depth - depth.content.stop)
    passes = (
        ([(0, 0), top_and_bottom, left_and_right], spec.pad.border),
        ([front_and_back, (0, 0), (0, 0)], spec.pad.depth_border or spec.pad.border),
    )
    channels = []
    for channel, fill_value in zip(np.moveaxis(content, 3, 0), fill, strict=True):
        for widths, border in passes:
            if border == "constant":
                channel = np.pad(channel, widths, constant_values=fill_value)
            else:
                channel = _pad_by_copying(channel, widths, border)
        channels.append(channel)
    return np.stack(channels, axis=3)


def _pad_by_copying(
    values: np.ndarray, widths: Sequence[tuple[int, int]], border: str
) -> np.ndarray:
    """Pad each axis with a border that copies the array's own values.

    numpy 1 can mirror wrongly when the two sides differ and one is wider than the array. So this
    pads the positions equally on both sides, and then cuts off the excess.
    """
    mode: Any = _NUMPY_MODES.get(border, border)
    for axis, (before, after) in enumerate(widths):
        length, widest = values.shape[axis], max(before, after)
        positions = np.pad(np.arange(length), widest, mode)
        values = values.take(positions[widest - before : widest + length + after], axis)
    return values
