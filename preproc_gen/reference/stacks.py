"""This module places, resizes and pads clips, volumes and signals, with numpy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from preproc_gen.reference.filters import rounded_to
from preproc_gen.reference.geometry import ROUNDINGS, Placement, along, place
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
        margins, frames = spec.pad.margins or Margins(), spec.clip.frames or depth
        total = margins.front + frames + margins.back
        return place(spec, height, width), Depth(depth, min(depth, frames), margins.front, total)
    rule, source = spec.resize, np.array([depth, height, width])
    target = np.array([rule.depth or 1, rule.height, rule.width])
    sizes = (target if rule.mode == "stretch" else source).tolist()
    if rule.mode == "not_larger" and spec.input == "volume":
        ratio = min((target / source).min(), np.inf if rule.upscale else 1)
        rounded = [ROUNDINGS[rule.rounding](side) for side in (source * ratio).tolist()]
        sizes = np.clip(rounded, 1, target).tolist()
    (top, rows), (left, columns) = along(spec, "height", sizes[1]), along(spec, "width", sizes[2])
    in_depth = along(spec, "depth", sizes[0]) if spec.input == "volume" else (0, 1)
    placement = Placement(height, width, sizes[1], sizes[2], top, left, rows, columns)
    return placement, Depth(depth, sizes[0], *in_depth)


def sampled(spec: Spec, clip: np.ndarray) -> np.ndarray:
    """Return the frames of a clip that the network gets."""
    count, frames = len(clip), min(spec.clip.frames or len(clip), len(clip))
    if spec.clip.sampling == "uniform":
        # The 1e-9 keeps a whole number that floating point has computed slightly too small.
        return clip[(np.linspace(0, count - 1, frames) + 1e-9).astype(int)]
    start = (count - frames) // 2 if spec.clip.sampling == "center" else 0
    return clip[start : start + frames]


def interpolated(stack: np.ndarray, sizes: Sequence[int], name: str) -> np.ndarray:
    """Resize as torch.nn.functional.interpolate does in its "trilinear" or "nearest" mode."""
    values = stack.astype(np.float64)
    for axis, size in enumerate(sizes):
        length, lines = values.shape[axis], np.moveaxis(values, axis, 0)
        if name == "opencv_nearest":
            lines = lines[[index * length // size for index in range(size)]]
        else:
            centres = np.interp(np.arange(size) + 0.5, [0, size], [-0.5, length - 0.5])
            fraction, whole = np.modf(centres.clip(0, length - 1))
            before = whole.astype(int)
            steps = np.diff(lines, axis=0, append=lines[-1:])
            lines = lines[before] + steps[before] * fraction[:, None, None, None]
        values = np.moveaxis(lines, 0, axis)
    return rounded_to(stack.dtype, values)


def padded(
    spec: Spec, content: np.ndarray, placement: Placement, depth: Depth, fill: Sequence[float]
) -> np.ndarray:
    """Pad a stack [depth, height, width, channels], first in the plane and then in depth."""
    rows, columns = placement.content
    in_plane = [(rows.start, placement.canvas_height - rows.stop)]
    in_plane.append((columns.start, placement.canvas_width - columns.stop))
    in_depth = (depth.front, depth.canvas_depth - depth.content.stop)
    passes = (
        ([(0, 0), *in_plane], spec.pad.border),
        ([in_depth, (0, 0), (0, 0)], spec.pad.depth_border or spec.pad.border),
    )
    planes = []
    for plane, value in zip(np.moveaxis(content, 3, 0), fill, strict=True):
        for widths, border in passes:
            if border == "constant":
                plane = np.pad(plane, widths, constant_values=value)
            else:
                mode: Any = _NUMPY_MODES.get(border, border)
                plane = np.pad(plane, widths, mode)
        planes.append(plane)
    return np.stack(planes, axis=3)
