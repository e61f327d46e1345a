"""This module reproduces Pillow's antialiasing filters with DALI's.

DALI has the same kernels as Pillow. The results differ in two ways, and each fix costs time, so a
graph contains a fix only where the difference can show.

1. Edges. Where a kernel reaches past the edge of the image, Pillow drops the taps outside and
   rescales the other weights to sum to 1. DALI repeats the last pixel instead. To fix that, we put
   a border of zeros around the image, so that the outside taps add nothing. Then we resize a line
   of ones with the same border in the same way. The result, called the coverage, is the share of
   each kernel that lay inside the image. Dividing by the coverage gives Pillow's value.

2. Passes. Pillow resizes one axis, rounds and clips the result to uint8, and then resizes the other
   axis. Bicubic and Lanczos kernels overshoot at sharp edges, so the clipping changes the result,
   and we have to run the same two passes in the same order. A bilinear kernel never overshoots, so
   one `fn.resize` does both axes, in the order that is fastest for DALI.

A bilinear resize whose crop hides the edges needs neither fix, and is a single operator.
"""

from dataclasses import replace
from typing import Any

from nvidia.dali import fn, math, types

from preproc_gen.build.engines.dali.geometry import Sizes
from preproc_gen.build.engines.dali.nodes import Node, cast, constant
from preproc_gen.build.engines.dali.window import HEIGHT, WIDTH, Window, mask_of_axis
from preproc_gen.spec.model import Spec

_BILINEAR = ("pillow_bilinear", "torchvision_antialias")
_OVERSHOOTING_KERNELS = {
    "pillow_bicubic": types.INTERP_CUBIC,
    "pillow12_bicubic": types.INTERP_CUBIC,
    "pillow_lanczos": types.INTERP_LANCZOS3,
    "pillow12_lanczos": types.INTERP_LANCZOS3,
}


def resize_like_pillow(spec: Spec, image: Node, sizes: Sizes, window: Window) -> Node:
    """Return the window of the image, resized with the spec's filter, as uint8."""
    if spec.resize.filter in _BILINEAR:
        return _resize_in_one_pass(spec, image, sizes, window)
    return _resize_in_two_passes(spec, image, sizes, window)


def _resize_in_one_pass(spec: Spec, image: Node, sizes: Sizes, window: Window) -> Node:
    kernel = types.INTERP_LINEAR
    axes = _axes_with_visible_edges(spec)
    if not axes:
        # A crop has a fixed size, so the graph needs no operators to compute it.
        window = replace(window.as_float32(), size=spec.canvas)
        return _antialiased(image, window, kernel, types.UINT8)

    source_size = cast(sizes.source, "float32")
    image, window = _add_zero_border(image, source_size, window, axes)
    coverages = []
    for axis in axes:
        line = image[:, :1, :1] if axis == HEIGHT else image[:1, :, :1]
        axis_mask, other_mask = mask_of_axis(axis), mask_of_axis(1 - axis)
        line_window = window.on_axis(axis_mask).keeping(other_mask)
        coverages.append(_coverage(line, axis_mask, source_size, line_window, kernel))
    coverage = coverages[0] if len(axes) == 1 else coverages[0] * coverages[1]
    return cast(_antialiased(image, window, kernel, types.FLOAT) / coverage, "uint8")


def _axes_with_visible_edges(spec: Spec) -> list[int]:
    """Return the axes on which a bilinear kernel can reach past the edge, for some image.

    A bilinear kernel passes the edge only for the outermost resized pixel. So a crop hides the
    edges of an axis if it always drops a pixel on each side, which is two in all. Wider kernels
    pass the edge for many pixels of an enlarged small image, so no crop is sure to hide them.
    """
    resize, crop = spec.resize, spec.crop
    covers_target = resize.mode in ("stretch", "not_smaller") and not resize.max_size
    if not crop or not covers_target or "size" in spec.per_request:
        return [HEIGHT, WIDTH]
    dropped_pixels = {HEIGHT: resize.height - crop.height, WIDTH: resize.width - crop.width}
    return [axis for axis, count in dropped_pixels.items() if count < 2]


def _resize_in_two_passes(spec: Spec, image: Node, sizes: Sizes, window: Window) -> Node:
    kernel = _OVERSHOOTING_KERNELS[spec.resize.filter]
    source_size = cast(sizes.source, "float32")
    image, window = _add_zero_border(image, source_size, window, [HEIGHT, WIDTH])
    bordered_image, bordered_size = image, source_size + 2
    first_mask = _first_axis_mask(spec, sizes)
    second_mask = 1 - first_mask

    # The first pass leaves the zeros on the second axis as they are, so one border serves both.
    passes = ((first_mask, second_mask, bordered_size), (second_mask, first_mask, window.size))
    for axis_mask, other_mask, current_size in passes:
        axis_window = window.on_axis(axis_mask)
        line_size = cast(bordered_size * axis_mask + other_mask, "int32")
        line = bordered_image[: line_size[HEIGHT], : line_size[WIDTH], :1]
        coverage = _coverage(line, axis_mask, source_size, axis_window.keeping(other_mask), kernel)
        image_window = axis_window.keeping(current_size * other_mask)
        image = cast(_antialiased(image, image_window, kernel, types.FLOAT) / coverage, "uint8")
    return image


def _first_axis_mask(spec: Spec, sizes: Sizes) -> Node:
    """Return a (height, width) pair that is 1 on the axis that Pillow resizes first.

    Pillow 12 starts with the width. Pillow 13 starts with the height if the image loses more than
    twice as many rows as columns.
    """
    if spec.resize.filter.startswith("pillow12"):
        return mask_of_axis(WIDTH)
    lost_pixels = sizes.source - sizes.resized
    height_is_first = lost_pixels[HEIGHT] > math.max(2 * lost_pixels[WIDTH], 0)
    return cast(mask_of_axis(HEIGHT) == height_is_first, "float32")


def _add_zero_border(
    image: Node, source_size: Node, window: Window, axes: list[int]
) -> tuple[Node, Window]:
    """Add a pixel of zeros at both ends of these axes. Return the image and the float32 window."""
    border = [HEIGHT in axes, WIDTH in axes]
    shift = 1 if all(border) else constant(border, "float32")
    # On a CPU, `multi_paste` copies whole rows. `slice` and `cat` take ten times as long.
    bordered_image = fn.multi_paste(
        image,
        out_anchors=constant([border], "int32"),
        output_size=cast(source_size + 2 * shift, "int32"),
    )
    shifted_window = Window(window.start + shift, window.end + shift, window.size)
    return bordered_image, shifted_window.as_float32()


def _coverage(line: Node, axis_mask: Node, source_size: Node, window: Window, kernel: Any) -> Node:
    """Return the share of each kernel that lies inside the image, along one axis.

    `line` is a row or column of the bordered image. `fn.erase` fills it with ones, except for the
    zero at each end.
    """
    ones = fn.erase(line, anchor=axis_mask, shape=source_size, axis_names="HW", fill_value=1.0)
    return _antialiased(ones, window, kernel, types.FLOAT)


def _antialiased(image: Node, window: Window, kernel: Any, dtype: Any) -> Node:
    return fn.resize(
        image,
        interp_type=kernel,
        antialias=True,
        subpixel_scale=False,
        dtype=dtype,
        **window.arguments(),
    )
