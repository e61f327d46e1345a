"""This module computes sizes and offsets in plain Python, as training code does."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Pad, Resize

ROUNDINGS: dict[str, Callable[[float], int]] = {
    "half_even": round,
    "half_up": lambda value: math.floor(value + 0.5),
    "dali": lambda value: math.floor(value + 0.5),
    "floor": math.floor,
    "ceil": math.ceil,
}


_EDGES = {"depth": ("front", "back"), "height": ("top", "bottom"), "width": ("left", "right")}


class Placement(NamedTuple):
    """Holds the first eight numbers of the `geometry` output."""

    source_height: int
    source_width: int
    resized_height: int
    resized_width: int
    top: int
    left: int
    canvas_height: int
    canvas_width: int

    @property
    def source(self) -> tuple[int, int]:
        """Return the source's height and width."""
        return self.source_height, self.source_width

    @property
    def resized(self) -> tuple[int, int]:
        """Return the resized height and width, before any crop."""
        return self.resized_height, self.resized_width

    @property
    def offset(self) -> tuple[int, int]:
        """Return the top and the left, which are negative under a crop."""
        return self.top, self.left

    @property
    def canvas(self) -> tuple[int, int]:
        """Return the output's height and width."""
        return self.canvas_height, self.canvas_width

    @property
    def bottom(self) -> int:
        """Return the rows of padding below the image."""
        return self.canvas_height - self.top - self.resized_height

    @property
    def right(self) -> int:
        """Return the columns of padding to the right of the image."""
        return self.canvas_width - self.left - self.resized_width

    @property
    def content(self) -> tuple[slice, slice]:
        """Return the rows and columns of the canvas that show the image."""
        return (
            slice(max(self.top, 0), min(self.top + self.resized_height, self.canvas_height)),
            slice(max(self.left, 0), min(self.left + self.resized_width, self.canvas_width)),
        )

    def mask(self) -> np.ndarray:
        """Return a mask of the canvas that is True on the image."""
        inside = np.zeros((self.canvas_height, self.canvas_width), bool)
        inside[self.content] = True
        return inside


class SquarePlacement(NamedTuple):
    """Holds an image's place on its padded square, and the square's place on the canvas."""

    source: Placement
    square: Placement

    @classmethod
    def of(cls, spec: Spec, height: int, width: int) -> "SquarePlacement":
        """Place an image under a spec that has `pad.to_square`."""
        side = max(height, width)
        top, rows = _share_out(spec.pad, height, side - height)
        left, columns = _share_out(spec.pad, width, side - width)
        source = Placement(height, width, height, width, top, left, rows, columns)
        return cls(source, place(after_squaring(spec), rows, columns))

    @property
    def resized(self) -> list[Fraction]:
        """Return the image's exact height and width on the canvas."""
        return [side * scale for side, scale in zip(self.source.source, self._scales, strict=True)]

    @property
    def offset(self) -> list[Fraction]:
        """Return the image's exact top and left on the canvas."""
        terms = zip(self.source.offset, self._scales, self.square.offset, strict=True)
        return [padding * scale + crop_offset for padding, scale, crop_offset in terms]

    @property
    def fractions(self) -> tuple[int, ...]:
        """Return the last six numbers of `geometry`: four numerators and two denominators."""
        denominators = self.square.source
        pairs = zip([*self.resized, *self.offset], denominators * 2, strict=True)
        return (*(int(value * denominator) for value, denominator in pairs), *denominators)

    @property
    def _scales(self) -> list[Fraction]:
        return list(map(Fraction, self.square.resized, self.square.source))


def after_squaring(spec: Spec) -> Spec:
    """Return the rest of a spec with `pad.to_square`: what happens to the padded square."""
    return spec.changed("pad", to_square=False, sides="none", border="constant")


def _target_width(rule: Resize, height: int, width: int) -> int:
    """Return the target width, which `max_width` widens for a long line as PaddleOCR does."""
    if not rule.max_width:
        return rule.width
    return min(max(rule.width, int(rule.height * (width / height))), rule.max_width)


def place(spec: Spec, height: int, width: int) -> Placement:
    """Return where an image lies on the canvas. A fractional placement is rounded."""
    if spec.pad.to_square:
        exact = SquarePlacement.of(spec, height, width)
        new_height, new_width = (max(round(side), 1) for side in exact.resized)
        top, left = map(round, exact.offset)
        return Placement(height, width, new_height, new_width, top, left, *exact.square.canvas)
    if spec.resize.max_width:
        spec = spec.changed(
            "resize", width=_target_width(spec.resize, height, width), max_width=None
        )
    new_height, new_width = resized_size(spec.resize, height, width)
    top, canvas_height = along(spec, "height", new_height)
    left, canvas_width = along(spec, "width", new_width)
    return Placement(height, width, new_height, new_width, top, left, canvas_height, canvas_width)


def exact_size(rule: Resize, height: int, width: int) -> tuple[float, float]:
    """Return the resized height and width before they are rounded."""
    if rule.mode == "none":
        return height, width
    if rule.mode == "stretch":
        return rule.height, rule.width
    if rule.mode == "fit_height":
        return rule.height, min(rule.height * (width / height), _target_width(rule, height, width))
    if rule.mode == "not_smaller":
        short, long = sorted((height, width))
        if rule.max_size and long / short * rule.height > rule.max_size:
            new_short = rule.max_size * short / long
            new_long = new_short * long / short
            return (new_short, new_long) if height <= width else (new_long, new_short)
        if rule.height * width >= rule.width * height:
            return rule.height, rule.height * width / height
        return rule.width * height / width, rule.width
    if rule.mode == "at_least":
        scale = rule.height / min(height, width) if min(height, width) < rule.height else 1.0
        scale = min(scale, (rule.max_size or math.inf) / max(height, width))
        return math.floor(height * scale), math.floor(width * scale)
    if rule.mode == "least_change":
        scale = min(rule.height / height, rule.width / width, key=lambda ratio: abs(1 - ratio))
        return scale * height, scale * width
    # DALI computes in float32, which rounds a few ties the other way.
    number = np.float32 if rule.rounding == "dali" else np.float64
    ratio = min(number(rule.height) / number(height), number(rule.width) / number(width))
    if not rule.upscale:
        ratio = min(ratio, number(1))
    return float(number(height) * ratio), float(number(width) * ratio)


def resized_size(rule: Resize, height: int, width: int) -> tuple[int, int]:
    """Return the resized height and width in whole pixels."""
    exact = exact_size(rule, height, width)
    multiple = rule.multiple or 1
    if rule.mode in ("least_change", "at_least"):
        rounded = round if rule.mode == "at_least" else ROUNDINGS[rule.rounding]
        rows, columns = (max(rounded(side / multiple), 1) for side in exact)
        return rows * multiple, columns * multiple
    sides = [ROUNDINGS[rule.rounding](side) for side in exact]
    if rule.mode == "not_larger":
        sides = [min(sides[0], rule.height), min(sides[1], rule.width)]
    if rule.max_size:
        # DETR rounds the short side, and leaves alone an image whose short side is right.
        short = 0 if height <= width else 1
        sides[short] = round(exact[short])
        # YOLOS, which cuts each side to a multiple, leaves only a wide image alone.
        if sides[short] == min(height, width) and (multiple == 1 or height <= width):
            sides = [height, width]
    rows, columns = (max(side // multiple, 1) for side in sides)
    return rows * multiple, columns * multiple


def along(spec: Spec, side: str, length: int) -> tuple[int, int]:
    """Return the offset and the canvas's length on one axis, for content of this length."""
    pad = spec.pad
    if spec.crop:
        kept = getattr(spec.crop, side)
        return -ROUNDINGS[spec.crop.rounding]((length - kept) / 2), kept
    if margins := pad.margins:
        before, after = (getattr(margins, edge) for edge in _EDGES[side])
        return before, before + length + after
    if not spec.pads or pad.axes not in ("both", side):
        return 0, length
    padding = getattr(spec.resize, side) - length
    if pad.stride:
        padding %= pad.stride
    return _share_out(pad, length, padding)


def _share_out(pad: Pad, length: int, padding: int) -> tuple[int, int]:
    """Return the offset and the total length, once the padding is shared between both ends."""
    if pad.sides == "one-sided":
        return 0, length + padding
    if pad.odd_pixel == "drop":
        padding -= padding % 2
    before = math.ceil(padding / 2) if pad.odd_pixel == "start" else math.floor(padding / 2)
    return before, length + padding
