"""This module resizes the image in the graph, and reproduces OpenCV's filters with DALI's."""

import numpy as np
from nvidia.dali import fn, math, types

from preproc_gen.build.engines.dali.geometry import Sizes
from preproc_gen.build.engines.dali.nodes import Node, cast, constant
from preproc_gen.build.engines.dali.pillow_filters import resize_like_pillow
from preproc_gen.build.engines.dali.window import (
    HEIGHT,
    WIDTH,
    Window,
    mask_of_axis,
    visible_window,
)
from preproc_gen.spec.model import Spec

# These interpolate between the nearest pixels, without antialiasing.
_LINEAR_FILTERS = ("opencv_linear", "torchvision_bilinear")


def resize(spec: Spec, image: Node, sizes: Sizes) -> Node:
    """Return the part of the resized image that is visible on the canvas, as uint8."""
    if spec.resize.mode == "none":
        return image
    if spec.resize.filter in _LINEAR_FILTERS and not spec.crop:
        return _resize_whole_image_linearly(spec, image, sizes)
    window = visible_window(spec, sizes)
    if spec.resize.filter in _LINEAR_FILTERS:
        arguments = window.as_float32().arguments()
        return fn.resize(image, antialias=False, subpixel_scale=False, **arguments)
    if spec.resize.filter == "opencv_cubic":
        return _resize_like_opencv_cubic(spec, image, sizes, window)
    return resize_like_pillow(spec, image, sizes, window)


def _resize_whole_image_linearly(spec: Spec, image: Node, sizes: Sizes) -> Node:
    rule = spec.resize
    is_plain_fit = rule.mode == "not_larger" and rule.upscale and "size" not in spec.per_request
    if rule.rounding == "dali" and is_plain_fit:
        # DALI can compute this size itself. `subpixel_scale=False` stops it from shifting the
        # samples to make up for rounding the size, which matters only if a size is not whole.
        size = (rule.height, rule.width)
        return fn.resize(image, mode="not_larger", size=size, antialias=False, subpixel_scale=False)
    size = cast(sizes.resized, "float32")
    if spec.serving.device == "gpu":
        return fn.resize(image, size=size, antialias=False)
    return fn.resize(image, size=size, interp_type=_fastest_linear_kernel(sizes), antialias=False)


def _fastest_linear_kernel(sizes: Sizes) -> Node:
    """Return nearest neighbour for an image on which it equals linear, and otherwise linear.

    At an odd whole ratio, such as 1, or 3 from 1920 to 640, every sample falls on the centre of a
    source pixel. Nearest neighbour picks that pixel several times as fast on a CPU.
    """
    ratios = sizes.source / sizes.resized
    # Setting the lowest bit gives an odd whole number, which equals only a ratio that was one.
    odd_ratios = cast(ratios, "int32") | 1
    needs_interpolation = fn.reductions.max(cast(odd_ratios != ratios, "uint8"))
    kernel = fn.lookup_table(
        needs_interpolation,
        keys=[0],
        values=[int(types.INTERP_NN)],
        default_value=int(types.INTERP_LINEAR),
        dtype=types.INT32,
    )
    return fn.reinterpret(kernel, dtype=types.DALIDataType.INTERP_TYPE)


def _resize_like_opencv_cubic(spec: Spec, image: Node, sizes: Sizes, window: Window) -> Node:
    if "size" in spec.per_request:
        longest_side = spec.limits.request_size
    else:
        longest_side = max(spec.resize.height, spec.resize.max_width or spec.resize.width)
    pixel_centres = constant(np.arange(longest_side) + 0.5)
    image = _opencv_cubic_pass(image, sizes.source, window, HEIGHT, pixel_centres)
    image = _opencv_cubic_pass(image, window.size, window, WIDTH, pixel_centres)
    return cast(image, "uint8")


def _opencv_cubic_pass(
    image: Node, image_size: Node, window: Window, axis: int, pixel_centres: Node
) -> Node:
    """Resize one axis with OpenCV's cubic kernel, and return float32.

    Both libraries use Keys' kernel, OpenCV with a = -0.75 and DALI with a = -0.5. Expanding both
    shows that OpenCV's kernel is this sum of DALI's kernels:

        1.5 * cubic - 0.5 * linear + d * (d + 0.5) * (linear - nearest)

    Here d is the distance of a sample from the midpoint between its two source pixels.
    """
    # The window resizes this axis, and keeps the other axis at its present size.
    axis_window = window.on_axis(mask_of_axis(axis)).keeping(image_size * mask_of_axis(1 - axis))
    arguments = axis_window.as_float32().arguments()
    cubic, linear, nearest = (
        fn.resize(image, interp_type=kernel, antialias=False, dtype=types.FLOAT, **arguments)
        for kernel in (types.INTERP_CUBIC, types.INTERP_LINEAR, types.INTERP_NN)
    )
    sample_count = window.size[axis]
    step = (window.end - window.start)[axis] / sample_count
    positions = window.start[axis] + pixel_centres[: cast(sample_count, "int32")] * step - 0.5
    distances = math.abs(positions - math.floor(positions) - 0.5)
    weights = fn.reshape(
        cast(distances * (distances + 0.5), "float32"),
        shape=[-1, 1, 1] if axis == HEIGHT else [1, -1, 1],
        layout="HWC",
    )
    return cubic * 1.5 - linear * 0.5 + weights * (linear - nearest)
