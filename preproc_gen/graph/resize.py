"""OpenCV's and Pillow's filters, built from DALI's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from nvidia.dali import fn, math, types

from preproc_gen.graph.geometry import Plan
from preproc_gen.graph.nodes import Node, cast, choose, constant
from preproc_gen.graph.shortcuts import linear_on_cpu
from preproc_gen.spec.model import Spec

_HEIGHT, _WIDTH = 0, 1


@dataclass(frozen=True)
class _Window:
    """The part of the source that stays visible, and its size after resizing."""

    start: Node
    end: Node
    size: Node

    def arguments(self) -> dict[str, Node]:
        values = {"roi_start": self.start, "roi_end": self.end, "size": self.size}
        return {name: cast(value, "float32") for name, value in values.items()}

    def along(self, axis: int, other_length: Node, shift: int = 0) -> "_Window":
        """The window on one axis, leaving the other as it is."""
        this = constant([axis == _HEIGHT, axis == _WIDTH])
        other = constant([axis != _HEIGHT, axis != _WIDTH]) * other_length
        start, end = (self.start + shift) * this, (self.end + shift) * this + other
        return _Window(start, end, self.size * this + other)


def resize(spec: Spec, image: Node, plan: Plan) -> Node:
    """The visible part of the resized image, as uint8."""
    if spec.resize.mode == "none":
        return image
    if spec.resize.filter == "opencv_linear" and not spec.crop:
        return _whole_linear(spec, image, plan)
    if spec.crop:
        # Resizing only what the crop keeps saves a thin image from growing to gigabytes.
        step = plan.source / plan.resized
        window = _Window(-plan.offset * step, (plan.canvas - plan.offset) * step, plan.canvas)
    else:
        window = _Window(constant([0, 0]), plan.source, plan.resized)
    if spec.resize.filter == "opencv_linear":
        return fn.resize(image, antialias=False, subpixel_scale=False, **window.arguments())
    if spec.resize.filter == "opencv_cubic":
        longest = max(spec.resize.height, spec.resize.width)
        longest = spec.limits.request_size if "size" in spec.per_request else longest
        image = _opencv_cubic_pass(image, window, _HEIGHT, plan.source[_WIDTH], longest)
        image = _opencv_cubic_pass(image, window, _WIDTH, window.size[_HEIGHT], longest)
        return cast(image, "uint8")
    if spec.resize.filter == "pillow_bicubic":
        return _pillow13_bicubic(image, window, plan)
    kernel = types.INTERP_LINEAR if spec.resize.filter == "pillow_bilinear" else types.INTERP_CUBIC
    return _pillow_width_first(image, window, plan.source, kernel)


def _whole_linear(spec: Spec, image: Node, plan: Plan) -> Node:
    rule = spec.resize
    plain = rule.mode == "not_larger" and rule.upscale and "size" not in spec.per_request
    if rule.rounding == "dali" and plain:
        size = (rule.height, rule.width)
        return fn.resize(image, mode="not_larger", size=size, antialias=False, subpixel_scale=False)
    if spec.serving.device == "cpu":
        return linear_on_cpu(image, plan)
    return fn.resize(image, size=cast(plan.resized, "float32"), antialias=False)


def _pillow13_bicubic(image: Node, window: _Window, plan: Plan) -> Node:
    """Pillow 13 does the height first on tall images. The order shows where a cubic overshoots."""
    lost = plan.source - plan.resized
    tall = lost[_HEIGHT] > math.max(2 * lost[_WIDTH], 0)

    def turned(pair: Node) -> Node:
        return tall * pair[::-1] + (1 - tall) * pair

    def transposed(pixels: Node) -> Node:
        return fn.transpose(pixels, perm=[1, 0, 2], transpose_layout=False)

    image = choose(tall, transposed, lambda pixels: pixels, [image])
    window = _Window(turned(window.start), turned(window.end), turned(window.size))
    image = _pillow_width_first(image, window, turned(plan.source), types.INTERP_CUBIC)
    return choose(tall, transposed, lambda pixels: pixels, [image])


def _pillow_width_first(image: Node, window: _Window, source: Node, kernel: Any) -> Node:
    image = _pillow_pass(image, window, _WIDTH, source[_HEIGHT], kernel)
    return _pillow_pass(image, window, _HEIGHT, window.size[_WIDTH], kernel)


def _pillow_pass(image: Node, window: _Window, axis: int, other_length: Node, kernel: Any) -> Node:
    """One of Pillow's two passes, each of which ends in uint8.

    At an edge Pillow drops the taps outside the image and reweights the rest, where DALI repeats
    the last pixel. With a line of zeros added, DALI drops them too, and the same resize of a line
    of ones gives the weight that was left.
    """

    def zero_extended(values: Node, length: Node) -> Node:
        zeros = (values[:, :1] if axis == _WIDTH else values[:1]) * types.Constant(0, types.UINT8)
        return fn.resize(
            fn.cat(zeros, values, zeros, axis=axis),
            interp_type=kernel,
            antialias=True,
            subpixel_scale=False,
            dtype=types.FLOAT,
            **window.along(axis, length, shift=1).arguments(),
        )

    line = image[:1, :, :1] if axis == _WIDTH else image[:, :1, :1]
    weight = zero_extended(cast(line >= 0, "uint8"), 1)
    return cast(zero_extended(image, other_length) / weight, "uint8")


def _opencv_cubic_pass(
    image: Node, window: _Window, axis: int, other_length: Node, longest: int
) -> Node:
    """Keys' cubic with a = -0.75 along one axis, in float32. DALI's own has a = -0.5.

    Expanding both kernels gives 1.5 cubic - 0.5 linear + d (d + 0.5) (linear - nearest), where
    d is how far a sample lies from the midpoint between its two source pixels.
    """
    arguments = window.along(axis, other_length).arguments()
    cubic, linear, nearest = (
        fn.resize(image, interp_type=kernel, antialias=False, dtype=types.FLOAT, **arguments)
        for kernel in (types.INTERP_CUBIC, types.INTERP_LINEAR, types.INTERP_NN)
    )
    count = window.size[axis]
    centres = constant(np.arange(longest) + 0.5)[: cast(count, "int32")]
    position = window.start[axis] + centres * ((window.end - window.start)[axis] / count) - 0.5
    distance = math.abs(position - math.floor(position) - 0.5)
    weight = fn.reshape(
        cast(distance * (distance + 0.5), "float32"),
        shape=[-1, 1, 1] if axis == _HEIGHT else [1, -1, 1],
        layout="HWC",
    )
    return cubic * 1.5 - linear * 0.5 + weight * (linear - nearest)
