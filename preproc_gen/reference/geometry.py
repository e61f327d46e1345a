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
# The keys of `pad.margins` at the two ends of each axis.
_EDGES = {"depth": ("front", "back"), "height": ("top", "bottom"), "width": ("left", "right")}


class Placement(NamedTuple):
    """Holds where the resized image lies on the canvas, the image that the network receives.

    These are the first eight numbers of the `geometry` output.
    """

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
    """Holds the two placements under `pad.to_square`, which pads before it resizes.

    The whole square is resized, so the image's edges may lie between the canvas's pixels.
    """

    # The source image's place on its padded square.
    source: Placement
    # The square's place on the canvas.
    square: Placement

    @classmethod
    def of(cls, spec: Spec, height: int, width: int) -> "SquarePlacement":
        """Place an image under a spec that has `pad.to_square`."""
        side = max(height, width)
        top, padded_height = _split_padding(spec.pad, height, side - height)
        left, padded_width = _split_padding(spec.pad, width, side - width)
        source = Placement(height, width, height, width, top, left, padded_height, padded_width)
        return cls(source, place(after_squaring(spec), padded_height, padded_width))

    @property
    def resized(self) -> list[Fraction]:
        """Return the image's exact height and width on the canvas."""
        scale_y, scale_x = self._scales
        return [self.source.source_height * scale_y, self.source.source_width * scale_x]

    @property
    def offset(self) -> list[Fraction]:
        """Return the image's exact top and left on the canvas."""
        scale_y, scale_x = self._scales
        top = self.source.top * scale_y + self.square.top
        left = self.source.left * scale_x + self.square.left
        return [top, left]

    @property
    def fractions(self) -> tuple[int, ...]:
        """Return the last six numbers of `geometry`: four numerators and two denominators."""
        height, width = self.resized
        top, left = self.offset
        denominator_y, denominator_x = self.square.source
        return (
            int(height * denominator_y),
            int(width * denominator_x),
            int(top * denominator_y),
            int(left * denominator_x),
            denominator_y,
            denominator_x,
        )

    @property
    def _scales(self) -> tuple[Fraction, Fraction]:
        """Return the factors by which the square's height and width are resized."""
        square = self.square
        return (
            Fraction(square.resized_height, square.source_height),
            Fraction(square.resized_width, square.source_width),
        )


def after_squaring(spec: Spec) -> Spec:
    """Return the spec to apply to an image that `pad.to_square` has already padded."""
    return spec.changed("pad", to_square=False, sides="none", border="constant")


def _target_width(rule: Resize, height: int, width: int) -> int:
    """Return the target width, which `max_width` widens for a long line as PaddleOCR does."""
    if not rule.max_width:
        return rule.width
    return min(max(rule.width, int(rule.height * (width / height))), rule.max_width)


def place(spec: Spec, height: int, width: int) -> Placement:
    """Return where an image lies on the canvas, rounded to whole pixels under `pad.to_square`."""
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
    top, canvas_height = place_on_axis(spec, "height", new_height)
    left, canvas_width = place_on_axis(spec, "width", new_width)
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
        return _not_smaller_size(rule, height, width)
    if rule.mode == "at_least":
        scale = max(rule.height / min(height, width), 1.0)
        if rule.max_size:
            scale = min(scale, rule.max_size / max(height, width))
        return math.floor(height * scale), math.floor(width * scale)
    if rule.mode == "least_change":
        scale = min(rule.height / height, rule.width / width, key=lambda ratio: abs(1 - ratio))
        return scale * height, scale * width
    return _not_larger_size(rule, height, width)


def _not_smaller_size(rule: Resize, height: int, width: int) -> tuple[float, float]:
    """Return the smallest size that covers the target, unless `max_size` caps the long side."""
    short, long = sorted((height, width))
    if rule.max_size and long / short * rule.height > rule.max_size:
        new_short = rule.max_size * short / long
        new_long = new_short * long / short
        return (new_short, new_long) if height <= width else (new_long, new_short)
    if rule.height * width >= rule.width * height:
        return rule.height, rule.height * width / height
    return rule.width * height / width, rule.width


def _not_larger_size(rule: Resize, height: int, width: int) -> tuple[float, float]:
    """Return the largest size that fits inside the target."""
    # DALI computes in float32, which rounds a few ties the other way.
    as_float = np.float32 if rule.rounding == "dali" else np.float64
    ratio = min(as_float(rule.height) / as_float(height), as_float(rule.width) / as_float(width))
    if not rule.upscale:
        ratio = min(ratio, as_float(1))
    return float(as_float(height) * ratio), float(as_float(width) * ratio)


def resized_size(rule: Resize, height: int, width: int) -> tuple[int, int]:
    """Return the resized height and width in whole pixels."""
    exact = exact_size(rule, height, width)
    multiple = rule.multiple or 1
    if rule.mode in ("least_change", "at_least"):
        to_whole = round if rule.mode == "at_least" else ROUNDINGS[rule.rounding]
        new_height, new_width = (max(to_whole(side / multiple), 1) * multiple for side in exact)
        return new_height, new_width
    sides = [ROUNDINGS[rule.rounding](side) for side in exact]
    if rule.mode == "not_larger":
        sides = [min(sides[0], rule.height), min(sides[1], rule.width)]
    if rule.max_size:
        # DETR rounds the short side, and does not resize an image whose short side already has
        # that length. YOLOS, which has a `multiple`, skips the resize only for a wide image.
        is_wide = height <= width
        short_axis = 0 if is_wide else 1
        sides[short_axis] = round(exact[short_axis])
        if sides[short_axis] == min(height, width) and (multiple == 1 or is_wide):
            sides = [height, width]
    new_height, new_width = (max(side // multiple, 1) * multiple for side in sides)
    return new_height, new_width


def place_on_axis(spec: Spec, axis: str, length: int) -> tuple[int, int]:
    """Return the image's offset and the canvas's length on "height", "width" or "depth".

    `length` is the resized image's length on that axis. A crop gives a negative offset.
    """
    pad = spec.pad
    if spec.crop:
        crop_length = getattr(spec.crop, axis)
        return -ROUNDINGS[spec.crop.rounding]((length - crop_length) / 2), crop_length
    if margins := pad.margins:
        before, after = (getattr(margins, edge) for edge in _EDGES[axis])
        return before, before + length + after
    if not spec.pads or pad.axes not in ("both", axis):
        return 0, length
    padding = getattr(spec.resize, axis) - length
    if pad.stride:
        padding %= pad.stride
    return _split_padding(pad, length, padding)


def _split_padding(pad: Pad, length: int, padding: int) -> tuple[int, int]:
    """Divide the padding between an axis's two ends. Return the offset and the padded length."""
    if pad.sides == "one-sided":
        return 0, length + padding
    if pad.odd_pixel == "drop":
        padding -= padding % 2
    before = math.ceil(padding / 2) if pad.odd_pixel == "start" else math.floor(padding / 2)
    return before, length + padding
