"""This module computes where the source lies on the canvas, one axis at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..refusals import Refused
from .settings import Resize, Settings


class Axis(NamedTuple):
    """Holds the lengths along one axis, and where the resized source starts on the canvas."""

    source: int
    resized: int
    # The offset is negative under a crop.
    offset: int
    canvas: int

    @property
    def kept(self) -> slice:
        """Return the part of the resized source that the crop keeps."""
        return slice(max(-self.offset, 0), min(self.resized, self.canvas - self.offset))

    @property
    def covered(self) -> slice:
        """Return the part of the canvas that the source covers."""
        return slice(max(self.offset, 0), min(self.offset + self.resized, self.canvas))


class Axes(NamedTuple):
    """Holds all three axes. An image has a depth of 1, and a signal a height of 1 too."""

    depth: Axis
    height: Axis
    width: Axis


def compute_axes(settings: Settings, source: Sequence[int], target: Sequence[int] | None) -> Axes:
    """Return the geometry for a source's depth, height and width.

    `target` is the height and width that the request asks for, if it does.
    """
    rule = settings.resize
    depth, height, width = source
    target_depth = rule.depth or depth
    target_height, target_width = _target_size(rule, (height, width), target)
    if settings.input == "volume":
        resized_depth, resized_height, resized_width = _resized_volume(
            rule, source, (target_depth, target_height, target_width)
        )
        depth_axis = _place_on_canvas(settings, "depth", depth, resized_depth, target_depth)
    elif settings.input == "signal":
        resized_height = 1
        resized_width = target_width if rule.mode == "stretch" else width
        depth_axis = Axis(source=1, resized=1, offset=0, canvas=1)
    else:
        resized_height, resized_width = resized_size(rule, (height, width), target)
        # The depth of a clip counts its frames. An image is a clip of one frame.
        frames = settings.frames or depth
        front, back = settings.pad.margins["depth"] if settings.pad.margins else (0, 0)
        depth_axis = Axis(depth, min(depth, frames), offset=front, canvas=front + frames + back)
    return Axes(
        depth_axis,
        _place_on_canvas(settings, "height", height, resized_height, target_height),
        _place_on_canvas(settings, "width", width, resized_width, target_width),
    )


def resized_size(rule: Resize, source: Sequence[int], target: Sequence[int] | None) -> list[int]:
    """Return the height and width to which an image or a frame is resized."""
    height, width = source
    target_height, target_width = _target_size(rule, source, target)
    multiple = rule.multiple or 1
    if rule.mode == "none":
        sides = [height, width]
    elif rule.mode == "stretch":
        sides = [target_height, target_width]
    elif rule.mode == "fit_height":
        scaled_width = _round(target_height * (width / height), rule.rounding)
        sides = [target_height, min(scaled_width, target_width)]
    elif rule.mode == "not_larger":
        sides = _fit_inside(rule, source, (target_height, target_width))
    elif rule.mode == "least_change":
        height_scale, width_scale = target_height / height, target_width / width
        scale = width_scale if abs(1 - width_scale) < abs(1 - height_scale) else height_scale
        sides = [
            max(_round(scale * side / multiple, rule.rounding), 1) * multiple for side in source
        ]
    elif rule.mode == "at_least":
        scale = max(target_height / min(source), 1)
        scale = min(scale, (rule.max_size or math.inf) / max(source))
        sides = [max(round(int(side * scale) / multiple), 1) * multiple for side in source]
    # The last two branches are the mode "not_smaller", with and without a cap on the long side.
    elif rule.max_size:
        sides = _short_side_with_cap(rule, rule.max_size, height, width)
    else:
        sides = [
            max(_round(target_width * height / width, rule.rounding), target_height),
            max(_round(target_height * width / height, rule.rounding), target_width),
        ]
    return [max(side, 1) for side in sides]


def chosen_frames(settings: Settings, count: int) -> slice | np.ndarray:
    """Return the index that picks the network's frames from a clip of `count` frames."""
    frames, sampling = settings.frames or count, settings.sampling
    if count > frames and sampling == "uniform":
        return np.arange(frames) * (count - 1) // max(frames - 1, 1)
    start = max(count - frames, 0) // 2 if sampling == "center" else 0
    return slice(start, start + frames)


def split_padding(settings: Settings, total: int) -> tuple[int, int]:
    """Return how much of an axis's padding goes before the content, and how much after it."""
    pad, smaller_half = settings.pad, total // 2
    if pad.sides == "one-sided":
        return 0, total
    if pad.odd_pixel == "drop":
        return smaller_half, smaller_half
    if pad.odd_pixel == "start":
        return total - smaller_half, smaller_half
    return smaller_half, total - smaller_half


def _round(value: float, rounding: str) -> int:
    if rounding == "half_even":
        return round(value)
    if rounding == "ceil":
        return math.ceil(value)
    if rounding == "floor":
        return int(value)
    return int(value + 0.5)


def _target_size(
    rule: Resize, source: Sequence[int], requested: Sequence[int] | None
) -> tuple[int, int]:
    """Return the target height and width, which `max_width` widens for a long image."""
    height, width = requested or (rule.height, rule.width)
    if rule.max_width:
        source_height, source_width = source
        proportional_width = int(height * (source_width / source_height))
        width = max(width, min(proportional_width, rule.max_width))
    return height, width


def _fit_inside(rule: Resize, source: Sequence[int], target: Sequence[int]) -> list[int]:
    """Return the largest size inside the target that keeps the source's proportions."""
    # DALI computes in float32, which rounds a few ties the other way.
    float_type = np.float32 if rule.rounding == "dali" else float
    pairs = list(zip(source, target, strict=True))
    scale = min(float_type(limit) / float_type(side) for side, limit in pairs)
    if not rule.upscale:
        scale = min(scale, float_type(1))
    sides = []
    for side, limit in pairs:
        exact_side = float(float_type(side) * scale)
        sides.append(min(_round(exact_side, rule.rounding), limit))
    return sides


def _short_side_with_cap(rule: Resize, cap: int, height: int, width: int) -> list[int]:
    """Return the size whose short side is the target's, unless the long side would pass `cap`.

    This is DETR's rule. With `multiple`, it is YOLOS's, which also rounds each side down.
    """
    short, long = min(height, width), max(height, width)
    multiple = rule.multiple or 1
    is_too_long = long / short * rule.height > cap
    exact_short = cap * short / long if is_too_long else rule.height
    new_short, new_long = round(exact_short), _round(exact_short * long / short, rule.rounding)
    # DETR leaves alone an image whose short side is right. YOLOS does so only for a wide one.
    if new_short == short and (multiple == 1 or height <= width):
        new_long = long
    sides = (new_short, new_long) if height <= width else (new_long, new_short)
    return [max(side - side % multiple, multiple) for side in sides]


def _resized_volume(rule: Resize, source: Sequence[int], target: Sequence[int]) -> list[int]:
    if rule.mode == "none":
        return list(source)
    if rule.mode == "stretch":
        return list(target)
    return [max(side, 1) for side in _fit_inside(rule, source, target)]


def _place_on_canvas(settings: Settings, name: str, source: int, resized: int, target: int) -> Axis:
    """Return where one axis lies after its crop or padding. `name` is depth, height or width."""
    pad = settings.pad
    if settings.crop:
        kept = getattr(settings.crop, name)
        crop_start = _round((resized - kept) / 2, settings.crop.rounding)
        return Axis(source, resized, offset=-crop_start, canvas=kept)
    if pad.margins:
        before, after = pad.margins[name]
    elif settings.pads and pad.axes in ("both", name):
        total = target - resized
        if pad.stride:
            total %= pad.stride
        if total < 0:
            # Only a signal is padded without being resized to fit.
            raise Refused(f"it has {source} samples, over the length of {target}; cut it first")
        before, after = split_padding(settings, total)
    else:
        before = after = 0
    return Axis(source, resized, before, before + resized + after)
