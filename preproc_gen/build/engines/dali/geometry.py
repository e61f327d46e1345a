"""This module computes the resized size and the padding of each image, inside the graph.

Every value is a (height, width) pair in float64. Training code computes in float64 too, and float32
would round some ties the other way. Two idioms recur, because the graph cannot branch:

- `pair[::-1]` swaps the sides, so `min(pair, pair[::-1])` has the shorter side in both places.
- Multiplying by a comparison selects a value, as in `_select`.
"""

from dataclasses import dataclass

from nvidia.dali import fn, math

from preproc_gen.build.engines.dali.nodes import Node, cast, constant
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Resize

# A float64 near this value has no fraction, so adding a number to it rounds that half to even.
_NO_FRACTION = 1.5 * 2.0**52
# A crop's offset is negative, but its rounding is defined for the positive margin. For a whole or
# half number, this table gives the rounding that has the same effect on the negative value.
_ROUNDING_OF_NEGATIVE = {"half_even": "half_even", "half_up": "floor", "floor": "ceil"}


@dataclass(frozen=True)
class Sizes:
    """Holds the geometry of one image. Under a crop, the offset is negative."""

    source: Node
    resized: Node
    offset: Node
    canvas: Node
    # The four pairs as int32, which is the `geometry` output.
    packed: Node


def sizes_of(spec: Spec, source: Node, target: Node) -> Sizes:
    """Return the geometry of an image of size `source`, for the size in `resize`."""
    if spec.resize.max_width:
        # The target widens with a long image. Its height stays as it is.
        wide_target = math.floor(_scaled_to_height(source, target))
        target = math.max(target, math.min(wide_target, spec.resize.max_width))
    rule = spec.resize
    has_fixed_square_target = rule.height == rule.width and "size" not in spec.per_request
    if rule.mode == "not_smaller" and not rule.max_size and has_fixed_square_target:
        # Every operator costs host time, and a plain number needs none.
        resized = _size_that_covers(rule, source, rule.height, rule.height)
    else:
        resized = resized_size(rule, source, target)
    offset, canvas = placement(spec, resized, target)
    packed = cast(fn.cat(source, resized, offset, canvas), "int32")
    return Sizes(source, resized, offset, canvas, packed)


def _select(condition: Node, if_true: Node, if_false: Node) -> Node:
    """Choose between two values by arithmetic. The condition is 1 or 0."""
    return condition * if_true + (1 - condition) * if_false


def _short_and_long_side(size: Node) -> tuple[Node, Node]:
    swapped = size[::-1]
    return math.min(size, swapped), math.max(size, swapped)


def _scaled_to_height(source: Node, target: Node) -> Node:
    """Return the size that has the target's height and the source's aspect ratio, not rounded."""
    return target[:1] * (source / source[:1])


def _rounded(value: Node, rounding: str) -> Node:
    if rounding == "half_even":
        return value + _NO_FRACTION - _NO_FRACTION
    if rounding == "ceil":
        return math.ceil(value)
    if rounding == "floor":
        return math.floor(value)
    return math.floor(value + 0.5)


def _rounded_to_multiple(size: Node, multiple: int | None, rounding: str) -> Node:
    multiple = multiple or 1
    return math.max(_rounded(size / multiple, rounding), 1) * multiple


def resized_size(resize: Resize, source: Node, target: Node) -> Node:
    """Return the size of the resized image, before any crop or padding."""
    if resize.mode == "none":
        return source
    if resize.mode == "stretch":
        return target
    if resize.mode == "fit_height":
        scaled = _rounded(_scaled_to_height(source, target), resize.rounding)
        return math.max(math.min(scaled, target), 1)
    if resize.mode == "at_least":
        short, long = _short_and_long_side(source)
        largest_scale = constant([resize.max_size or 0] * 2) / long
        scale = math.min(math.max(target / short, 1), largest_scale)
        return _rounded_to_multiple(math.floor(source * scale), resize.multiple, "half_even")
    if resize.max_size:
        capped = _size_with_capped_long_side(resize, source, resize.max_size)
        if resize.multiple:
            return _rounded_to_multiple(capped, resize.multiple, "floor")
        return math.max(capped, 1)
    if resize.mode == "least_change":
        scales = target / source
        changes = math.abs(1 - scales)
        scale = _select(changes[1:] < changes[:1], scales[1:], scales[:1])
        return _rounded_to_multiple(scale * source, resize.multiple, resize.rounding)
    if resize.mode == "not_smaller":
        return _size_that_covers(resize, source, target, target[::-1])
    return _size_that_fits(resize, source, target)


def _size_that_covers(resize: Resize, source: Node, target: Node, swapped_target: Node) -> Node:
    """Return the smallest size that covers the target and has the source's aspect ratio."""
    # Multiplying first, as torchvision does, keeps exact quotients exact.
    return math.max(_rounded(swapped_target * source / source[::-1], resize.rounding), target)


def _size_that_fits(resize: Resize, source: Node, target: Node) -> Node:
    """Return the largest size within the target that has the source's aspect ratio."""
    if resize.rounding == "dali":
        source, target = cast(source, "float32"), cast(target, "float32")
    scales = target / source
    scale = math.min(scales, scales[::-1])
    if not resize.upscale:
        scale = math.min(scale, 1)
    exact_size = source * scale
    if resize.rounding == "dali":
        exact_size = cast(exact_size, "float64")
    if resize.rounding == "ceil":
        # A rounding error can put the limiting side slightly above its target.
        exact_size = math.min(exact_size, target)
    return math.max(_rounded(exact_size, resize.rounding), 1)


def _size_with_capped_long_side(resize: Resize, source: Node, cap: int) -> Node:
    """Return DETR's size, which has its short side at the target unless the long side passes `cap`.

    In that case the image is scaled less, so that its long side equals `cap`.
    """
    short, long = _short_and_long_side(source)
    uncapped_long = long / short * resize.height
    exact_short = _select(uncapped_long > cap, short * cap / long, resize.height)
    new_short = _rounded(exact_short, "half_even")
    new_long = _rounded(exact_short * long / short, resize.rounding)
    scaled = _select(source == short, new_short, new_long)
    # DETR does not resize an image whose short side is already right.
    keeps_size = short == new_short
    if resize.multiple:
        # YOLOS applies that rule only to a wide image.
        keeps_size = keeps_size & (source[:1] <= source[1:])
    return _select(keeps_size, source, scaled)


def placement(spec: Spec, resized: Node, target: Node) -> tuple[Node, Node]:
    """Return the offset of the resized image on the canvas, and the size of the canvas."""
    pad = spec.pad
    if spec.crop:
        canvas = constant([spec.crop.height, spec.crop.width])
        return _rounded((canvas - resized) * 0.5, _ROUNDING_OF_NEGATIVE[spec.crop.rounding]), canvas
    if pad.margins:
        top, left = pad.margins.top, pad.margins.left
        padding = constant([top + pad.margins.bottom, left + pad.margins.right])
        return constant([top, left]), resized + padding
    if not spec.pads:
        return constant([0, 0]), resized

    padding, canvas = target - resized, target
    if pad.stride:
        # DALI has no remainder operator.
        padding = padding - math.floor(padding / pad.stride) * pad.stride
    if pad.axes != "both":
        padding = padding * constant([pad.axes == "height", pad.axes == "width"])
    if pad.stride or pad.axes != "both":
        canvas = resized + padding
    if pad.sides == "one-sided":
        return constant([0, 0]), canvas
    return _rounded(padding * 0.5, "floor" if pad.odd_pixel == "end" else "ceil"), canvas
