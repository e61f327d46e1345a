"""Clips, volumes and signals: their sizes, their content and numpy's padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from preproc_gen.reference.filters import rounded_to
from preproc_gen.reference.geometry import ROUNDINGS, Placement, along, place
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Margins

_NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}


class Depth(NamedTuple):
    """The four numbers that a clip or a volume adds to `geometry`."""

    source_depth: int
    resized_depth: int
    front: int
    canvas_depth: int

    @property
    def content(self) -> slice:
        return slice(self.front, self.front + self.resized_depth)


def place_stack(spec: Spec, depth: int, height: int, width: int) -> tuple[Placement, Depth]:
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
    where = Placement(height, width, sizes[1], sizes[2], top, left, rows, columns)
    return where, Depth(depth, sizes[0], *in_depth)


def sampled(spec: Spec, clip: np.ndarray) -> np.ndarray:
    count, frames = len(clip), min(spec.clip.frames or len(clip), len(clip))
    if spec.clip.sampling == "uniform":
        # The nudge keeps a whole number that floating point leaves a hair short.
        return clip[(np.linspace(0, count - 1, frames) + 1e-9).astype(int)]
    return clip[(count - frames) // 2 if spec.clip.sampling == "center" else 0 :][:frames]


def interpolated(stack: np.ndarray, sizes: Sequence[int], name: str) -> np.ndarray:
    """As torch.nn.functional.interpolate's "trilinear" or "nearest"."""
    values = stack.astype(np.float64)
    for axis, size in enumerate(sizes):
        length, lines = values.shape[axis], np.moveaxis(values, axis, 0)
        if name == "opencv_nearest":
            lines = lines[[place * length // size for place in range(size)]]
        else:
            centres = np.interp(np.arange(size) + 0.5, [0, size], [-0.5, length - 0.5])
            share, whole = np.modf(centres.clip(0, length - 1))
            steps = np.diff(lines, axis=0, append=lines[-1:])
            lines = lines[whole.astype(int)] + steps[whole.astype(int)] * share[:, None, None, None]
        values = np.moveaxis(lines, 0, axis)
    return rounded_to(stack.dtype, values)


def padded(
    spec: Spec, content: np.ndarray, where: Placement, depth: Depth, fill: Sequence[float]
) -> np.ndarray:
    rows, columns = where.content
    in_plane = [(rows.start, where.canvas_height - rows.stop)]
    in_plane.append((columns.start, where.canvas_width - columns.stop))
    in_depth = (depth.front, depth.canvas_depth - depth.content.stop)
    stages = (
        ([(0, 0), *in_plane], spec.pad.border),
        ([in_depth, (0, 0), (0, 0)], spec.pad.depth_border or spec.pad.border),
    )
    planes = []
    for plane, value in zip(np.moveaxis(content, 3, 0), fill, strict=True):
        for widths, border in stages:
            mode: Any = _NUMPY_MODES.get(border, border)
            plane = np.pad(
                plane, widths, mode, **({"constant_values": value} if mode == "constant" else {})
            )
        planes.append(plane)
    return np.stack(planes, axis=3)
