"""Where the source lies on the canvas, one axis at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..refusals import Refused
from .settings import Resize, Settings


class Axis(NamedTuple):
    source: int
    resized: int
    # Negative under a crop.
    offset: int
    canvas: int

    @property
    def kept(self) -> slice:
        """The part of the resized axis that shows."""
        return slice(max(-self.offset, 0), min(self.resized, self.canvas - self.offset))

    @property
    def covered(self) -> slice:
        """Where that part lies on the canvas."""
        return slice(max(self.offset, 0), min(self.offset + self.resized, self.canvas))


class Axes(NamedTuple):
    depth: Axis
    height: Axis
    width: Axis


def _whole(value: float, rounding: str) -> int:
    if rounding == "half_even":
        return round(value)
    if rounding == "ceil":
        return math.ceil(value)
    return int(value) if rounding == "floor" else int(value + 0.5)


def _fitted(rule: Resize, source: Sequence[int], target: Sequence[int]) -> list[int]:
    number = np.float32 if rule.rounding == "dali" else float
    scales = [number(goal) / number(side) for side, goal in zip(source, target, strict=True)]
    scale = min(scales if rule.upscale else [*scales, number(1)])
    return [
        min(_whole(float(number(side) * scale), rule.rounding), goal)
        for side, goal in zip(source, target, strict=True)
    ]


def _capped(rule: Resize, cap: int, height: int, width: int) -> list[int]:
    """DETR's rule and, with a multiple, YOLOS's."""
    short, long, step = min(height, width), max(height, width), rule.multiple or 1
    too_long = long / short * rule.height > cap
    exact_short = cap * short / long if too_long else rule.height
    sides = [round(exact_short), _whole(exact_short * long / short, rule.rounding)]
    if sides[0] == short and (step == 1 or height <= width):
        sides = [short, long]
    return [max(side - side % step, step) for side in (sides if height <= width else sides[::-1])]


def _goal(rule: Resize, source: Sequence[int], target: Sequence[int] | None) -> tuple[int, int]:
    height, width = target or (rule.height, rule.width)
    if rule.max_width:
        width = max(width, min(int(height * (source[1] / source[0])), rule.max_width))
    return height, width


def resized_plane(rule: Resize, source: Sequence[int], target: Sequence[int] | None) -> list[int]:
    height, width = source
    goal_height, goal_width = _goal(rule, source, target)
    if rule.mode == "none":
        sides = [height, width]
    elif rule.mode == "stretch":
        sides = [goal_height, goal_width]
    elif rule.mode == "fit_height":
        sides = [
            goal_height,
            min(_whole(goal_height * (width / height), rule.rounding), goal_width),
        ]
    elif rule.mode == "not_larger":
        sides = _fitted(rule, source, (goal_height, goal_width))
    elif rule.mode == "least_change":
        down, across, step = goal_height / height, goal_width / width, rule.multiple or 1
        scale = across if abs(1 - across) < abs(1 - down) else down
        sides = [max(_whole(scale * side / step, rule.rounding), 1) * step for side in source]
    elif rule.mode == "at_least":
        scale, step = max(goal_height / min(source), 1), rule.multiple or 1
        scale = min(scale, (rule.max_size or math.inf) / max(source))
        sides = [max(round(int(side * scale) / step), 1) * step for side in source]
    elif rule.max_size:
        sides = _capped(rule, rule.max_size, height, width)
    else:
        sides = [
            max(_whole(goal_width * height / width, rule.rounding), goal_height),
            max(_whole(goal_height * width / height, rule.rounding), goal_width),
        ]
    return [max(side, 1) for side in sides]


def _placed(settings: Settings, name: str, source: int, resized: int, goal: int) -> Axis:
    pad = settings.pad
    if settings.crop:
        kept = getattr(settings.crop, name)
        return Axis(source, resized, -_whole((resized - kept) / 2, settings.crop.rounding), kept)
    if pad.margins:
        before, after = pad.margins[name]
    elif settings.pads and pad.axes in ("both", name):
        slack = (goal - resized) % pad.stride if pad.stride else goal - resized
        if slack < 0:
            raise Refused(f"it has {source} samples, over the length of {goal}; cut it first")
        after = slack if pad.sides == "one-sided" else (slack + (pad.odd_pixel == "end")) // 2
        before = slack - after
    else:
        before = after = 0
    return Axis(source, resized, before, before + resized + after)


def axes_of(settings: Settings, source: Sequence[int], target: Sequence[int] | None) -> Axes:
    rule, (depth, height, width) = settings.resize, source
    goal = [rule.depth or depth, *_goal(rule, (height, width), target)]
    if settings.input == "volume":
        sizes = {"none": list(source), "stretch": goal}.get(rule.mode)
        sizes = [max(side, 1) for side in sizes or _fitted(rule, source, goal)]
        first = _placed(settings, "depth", depth, sizes[0], goal[0])
    elif settings.input == "signal":
        sizes, first = [1, 1, goal[2] if rule.mode == "stretch" else width], Axis(1, 1, 0, 1)
    else:
        front, back = settings.pad.margins["depth"] if settings.pad.margins else (0, 0)
        frames = settings.frames or depth
        sizes = [min(depth, frames), *resized_plane(rule, (height, width), target)]
        first = Axis(depth, sizes[0], front, front + frames + back)
    return Axes(
        first,
        _placed(settings, "height", height, sizes[1], goal[1]),
        _placed(settings, "width", width, sizes[2], goal[2]),
    )


def chosen_frames(settings: Settings, count: int) -> slice | np.ndarray:
    frames, sampling = settings.frames or count, settings.sampling
    if count > frames and sampling == "uniform":
        return np.arange(frames) * (count - 1) // max(frames - 1, 1)
    start = max(count - frames, 0) // 2 if sampling == "center" else 0
    return slice(start, start + frames)
