"""OpenCV's and Pillow's filters, built from DALI's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from nvidia.dali import fn, math, types

from preproc_gen.build.engines.dali.geometry import Sizes
from preproc_gen.build.engines.dali.nodes import Node, cast, constant
from preproc_gen.spec.model import Spec

_HEIGHT, _WIDTH = 0, 1
_LINEAR = ("opencv_linear", "torchvision_bilinear")
# By the last word of the filter's name.
_KERNELS = {
    "bilinear": types.INTERP_LINEAR,
    "antialias": types.INTERP_LINEAR,
    "bicubic": types.INTERP_CUBIC,
    "lanczos": types.INTERP_LANCZOS3,
}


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
        this = constant([axis == _HEIGHT, axis == _WIDTH], "int32")
        other = (1 - this) * other_length
        start, end = (self.start + shift) * this, (self.end + shift) * this + other
        return _Window(start, end, self.size * this + other)


def resize(spec: Spec, image: Node, sizes: Sizes) -> Node:
    """The visible part of the resized image, as uint8."""
    if spec.resize.mode == "none":
        return image
    if spec.resize.filter in _LINEAR and not spec.crop:
        return _whole_linear(spec, image, sizes)
    if spec.crop:
        # Resizing only what the crop keeps saves a thin image from growing to gigabytes.
        step = sizes.source / sizes.resized
        window = _Window(-sizes.offset * step, (sizes.canvas - sizes.offset) * step, sizes.canvas)
    else:
        window = _Window(constant([0, 0]), sizes.source, sizes.resized)
    if spec.resize.filter in _LINEAR:
        return fn.resize(image, antialias=False, subpixel_scale=False, **window.arguments())
    if spec.resize.filter == "opencv_cubic":
        longest = max(spec.resize.height, spec.resize.max_width or spec.resize.width)
        longest = spec.limits.request_size if "size" in spec.per_request else longest
        image = _opencv_cubic_pass(image, window, _HEIGHT, sizes.source[_WIDTH], longest)
        image = _opencv_cubic_pass(image, window, _WIDTH, window.size[_HEIGHT], longest)
        return cast(image, "uint8")
    kernel = _KERNELS[spec.resize.filter.rpartition("_")[2]]
    if spec.resize.filter in ("pillow_bicubic", "pillow_lanczos"):
        return _pillow13(image, window, sizes, kernel)
    return _pillow_width_first(image, window, sizes.source, kernel)


def _whole_linear(spec: Spec, image: Node, sizes: Sizes) -> Node:
    rule = spec.resize
    plain = rule.mode == "not_larger" and rule.upscale and "size" not in spec.per_request
    if rule.rounding == "dali" and plain:
        size = (rule.height, rule.width)
        return fn.resize(image, mode="not_larger", size=size, antialias=False, subpixel_scale=False)
    size = cast(sizes.resized, "float32")
    if spec.serving.device == "gpu":
        return fn.resize(image, size=size, antialias=False)

    # At an odd whole ratio, such as 1 or 1920 to 640, every sample is the centre of a pixel, which
    # nearest neighbour picks much faster on a CPU. The filter is an argument, not a branch.
    ratios = sizes.source / sizes.resized
    off_centres = fn.reductions.max(cast((cast(ratios, "int32") | 1) != ratios, "uint8"))
    kernel = fn.lookup_table(
        off_centres,
        keys=[0],
        values=[int(types.INTERP_NN)],
        default_value=int(types.INTERP_LINEAR),
        dtype=types.INT32,
    )
    kernel = fn.reinterpret(kernel, dtype=types.DALIDataType.INTERP_TYPE)
    return fn.resize(image, size=size, interp_type=kernel, antialias=False)


def _pillow13(image: Node, window: _Window, sizes: Sizes, kernel: Any) -> Node:
    """Pillow 13 does the height first on tall images. The order shows where a cubic overshoots."""
    lost = sizes.source - sizes.resized
    tall = lost[_HEIGHT] > math.max(2 * lost[_WIDTH], 0)
    first = cast(constant([1, 0]) == tall, "float64")
    image, halfway = _pillow_pass_along(image, sizes.source, window, first, kernel)
    return _pillow_pass_along(image, halfway, window, 1 - first, kernel)[0]


def _pillow_pass_along(
    image: Node, size: Node, window: _Window, this: Node, kernel: Any
) -> tuple[Node, Node]:
    """As `_pillow_pass`, on an axis of each sample's own: `this` is 1 there and 0 on the other.

    Returns the image and its new size.
    """
    other = 1 - this

    def zero_extended(values: Node, across: Node) -> Node:
        extended = fn.slice(
            values,
            start=cast(-this, "int32"),
            shape=cast((size + 2) * this + across, "int32"),
            axes=[_HEIGHT, _WIDTH],
            out_of_bounds_policy="pad",
        )
        shifted = _Window(
            (window.start + 1) * this, (window.end + 1) * this + across, window.size * this + across
        )
        return _antialiased(extended, shifted, kernel)

    length = cast(size * this + other, "int32")
    line = image[: length[_HEIGHT], : length[_WIDTH], :1]
    weight = zero_extended(cast(line >= 0, "uint8"), other)
    resized = cast(zero_extended(image, size * other) / weight, "uint8")
    return resized, window.size * this + size * other


def _antialiased(image: Node, window: _Window, kernel: Any) -> Node:
    return fn.resize(
        image,
        interp_type=kernel,
        antialias=True,
        subpixel_scale=False,
        dtype=types.FLOAT,
        **window.arguments(),
    )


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
        extended = fn.cat(zeros, values, zeros, axis=axis)
        return _antialiased(extended, window.along(axis, length, shift=1), kernel)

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
