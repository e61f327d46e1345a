"""Sizes and offsets, computed inside the graph.

Every value is a (height, width) pair of whole numbers in float64. Python computes in float64
too, and float32 gets some rounding ties wrong.
"""

from dataclasses import dataclass

from nvidia.dali import fn, math

from preproc_gen.build.engines.dali.nodes import Node, cast, constant
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Resize


@dataclass(frozen=True)
class Sizes:
    source: Node
    resized: Node
    offset: Node
    canvas: Node
    # The four pairs as int32: the `geometry` output.
    packed: Node


def sizes_of(spec: Spec, source: Node, target: Node) -> Sizes:
    if widest := spec.resize.max_width:
        # The height's own ratio is 1, so only the width grows.
        target = math.max(target, math.min(math.floor(target[:1] * (source / source[:1])), widest))
    resized = resized_size(spec.resize, source, target)
    offset, canvas = placement(spec, resized, target)
    packed = cast(fn.cat(source, resized, offset, canvas), "int32")
    return Sizes(source, resized, offset, canvas, packed)


def _rounded(value: Node, rounding: str) -> Node:
    if rounding == "half_even":
        # From 2**52 on, a float64 has no fraction, so the addition itself rounds half to even.
        return value + 2.0**52 - 2.0**52
    if rounding == "ceil":
        return math.ceil(value)
    return math.floor(value if rounding == "floor" else value + 0.5)


def resized_size(resize: Resize, source: Node, target: Node) -> Node:
    if resize.mode == "none":
        return source
    if resize.mode == "stretch":
        return target
    if resize.mode == "fit_height":
        # The height's own ratio is 1.
        by_ratio = _rounded(target[:1] * (source / source[:1]), resize.rounding)
        return math.max(math.min(by_ratio, target), 1)
    multiple = resize.multiple or 1
    if resize.mode == "at_least":
        short, long = math.min(source, source[::-1]), math.max(source, source[::-1])
        scale = math.min(math.max(target / short, 1), constant([resize.max_size or 0] * 2) / long)
        return math.max(_rounded(math.floor(source * scale) / multiple, "half_even"), 1) * multiple
    if resize.max_size:
        capped = _capped(resize, source, resize.max_size)
        return math.max(math.floor(capped / multiple), 1) * multiple
    if resize.mode == "least_change":
        scales = target / source
        change = math.abs(1 - scales)
        by_width = change[1:] < change[:1]
        scale = by_width * scales[1:] + (1 - by_width) * scales[:1]
        return math.max(_rounded(scale * source / multiple, resize.rounding), 1) * multiple
    if resize.mode == "not_smaller":
        # Multiplying first, as torchvision does, keeps exact quotients exact.
        return math.max(_rounded(target[::-1] * source / source[::-1], resize.rounding), target)
    return _fitted(resize, source, target)


def _fitted(resize: Resize, source: Node, target: Node) -> Node:
    if resize.rounding == "dali":
        source, target = cast(source, "float32"), cast(target, "float32")
    ratios = target / source
    ratio = math.min(ratios, ratios[::-1])
    exact = source * (ratio if resize.upscale else math.min(ratio, 1))
    if resize.rounding == "dali":
        exact = cast(exact, "float64")
    if resize.rounding == "ceil":
        # The limiting side may come out a hair above its target.
        exact = math.min(exact, target)
    return math.max(_rounded(exact, resize.rounding), 1)


def _capped(resize: Resize, source: Node, cap: int) -> Node:
    """DETR's rule. Products with a comparison select a value without changing it."""
    short, long = math.min(source, source[::-1]), math.max(source, source[::-1])
    reach = long / short * resize.height
    exact_short = (reach > cap) * (short * cap / long) + (reach <= cap) * resize.height
    new_short = _rounded(exact_short, "half_even")
    new_long = _rounded(exact_short * long / short, resize.rounding)
    scaled = (source == short) * new_short + (source != short) * new_long
    is_right = short == new_short
    if resize.multiple:
        # YOLOS leaves only a wide image as it is.
        is_right = is_right & (source[:1] <= source[1:])
    return is_right * source + (1 - is_right) * scaled


def placement(spec: Spec, resized: Node, target: Node) -> tuple[Node, Node]:
    """Where the resized image lies on the canvas, and the canvas's size."""
    pad = spec.pad
    if spec.crop:
        canvas = constant([spec.crop.height, spec.crop.width])
        return -_rounded((resized - canvas) * 0.5, spec.crop.rounding), canvas
    if pad.margins:
        top, left = pad.margins.top, pad.margins.left
        added = constant([top + pad.margins.bottom, left + pad.margins.right])
        return constant([top, left]), resized + added
    if not spec.pads:
        return constant([0, 0]), resized
    slack, canvas = target - resized, target
    if pad.stride:
        slack = slack - math.floor(slack / pad.stride) * pad.stride
    if pad.axes != "both":
        slack = slack * constant([pad.axes == "height", pad.axes == "width"])
    if pad.stride or pad.axes != "both":
        canvas = resized + slack
    if pad.sides == "one-sided":
        return constant([0, 0]), canvas
    return (math.floor if pad.odd_pixel == "end" else math.ceil)(slack * 0.5), canvas
