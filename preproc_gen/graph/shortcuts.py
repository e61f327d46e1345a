"""Faster routes to the same bilinear resize on a CPU. A GPU graph takes none of them."""

from nvidia.dali import fn, types

from preproc_gen.graph.geometry import Plan
from preproc_gen.graph.nodes import Node, cast, choose

# Above this many pixels, DALI's float buffer between its two passes is paged in for every image.
_LARGE_BUFFER_PIXELS = 1_000_000
_MOST_STRIPS = 8


def linear_on_cpu(image: Node, plan: Plan) -> Node:
    changes = fn.reductions.max(plan.packed[0:2] ^ plan.packed[2:4])
    return choose(changes, _to_new_size, lambda image, _: image, [image, plan.packed])


def _to_new_size(image: Node, geometry: Node) -> Node:
    source, resized = geometry[0:2], geometry[2:4]
    # At an odd whole ratio, such as 1920 to 640, every sample falls on the centre of a pixel.
    off_centres = fn.reductions.max((source // resized | 1) * resized ^ source)
    return choose(off_centres, _blended, _picked, [image, geometry])


def _picked(image: Node, geometry: Node) -> Node:
    size = cast(geometry[2:4], "float32")
    return fn.resize(image, size=size, interp_type=types.INTERP_NN, antialias=False)


def _blended(image: Node, geometry: Node) -> Node:
    large = geometry[1] > _LARGE_BUFFER_PIXELS // geometry[2]
    return choose(large, _in_strips, _whole, [image, geometry])


def _whole(image: Node, geometry: Node) -> Node:
    return fn.resize(image, size=cast(geometry[2:4], "float32"), antialias=False)


def _in_strips(image: Node, geometry: Node) -> Node:
    """Resize equal horizontal strips as the frames of a sequence, each with a small buffer.

    When shrinking, no sample reads across the edge of a strip, so the result is the same.
    """
    height, width = geometry[0:1], geometry[1:2]
    new_height, new_width = geometry[2:3], geometry[3:4]
    bits = height | new_height | _MOST_STRIPS | (height < new_height)
    # The lowest set bit: the largest power of two that divides both heights, or 1 when growing.
    count = bits & -bits
    channels = fn.shapes(image, dtype=types.INT32)[2:]
    strips = fn.reshape(image, shape=fn.cat(count, height // count, width, channels), layout="FHWC")
    size = cast(fn.cat(new_height // count, new_width), "float32")
    strips = fn.resize(strips, size=size, antialias=False)
    return fn.reshape(strips, shape=fn.cat(new_height, new_width, channels), layout="HWC")
