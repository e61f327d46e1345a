"""From an upload to an image of a known size.

A guard has screened every file (preproc_gen/screening.py). Only raw pixels may come without one.
"""

from typing import Any

from nvidia.dali import fn, math, types

from preproc_gen.build.engines.dali.nodes import Node, cast
from preproc_gen.protocol.errors import REFUSED
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

# The newest DALI applies EXIF orientation in both of its decoders; 2.1.1 only in this one.
_decode = fn.experimental.decoders.image
_peek = fn.experimental.peek_image_shape

_GPU_DECODER = {
    # Upsample chroma as libjpeg does.
    "jpeg_fancy_upsampling": True,
    # DALI's documented share for the hardware decoder, with its buffers made up front.
    "hw_decoder_load": 0.65,
    "preallocate_width_hint": 1920,
    "preallocate_height_hint": 1080,
    # Pinned threads would fight Triton's own for the same cores.
    "affine": False,
}


def refusals(spec: Spec) -> dict[str, str]:
    """What each guarding operator says when it fails, by its name."""
    limits = spec.limits
    unreadable = "it is truncated or corrupt, or of a kind that the decoder cannot read"
    reasons = {
        "check_pixels": f"it is over the limit of {limits.megapixels:g} megapixels, or has none",
        "check_output": upload_limits(spec).output_refusal(),
        "check_size": f"the requested size must be from 1 to {limits.request_size} on each side",
        "read_header": unreadable,
        "decode": unreadable,
    }
    return {name: REFUSED + reason for name, reason in reasons.items()}


def _require(data: Node, holds: Node, name: str) -> Node:
    """Pass `data` on without a copy, or fail: a reshape to nothing stands in for an assert."""
    return fn.reshape(data, shape=holds * -1, name=name)


def requested_size(spec: Spec, size: Node) -> Node:
    if spec.serving.guard:
        return cast(size, "float64")
    within = math.clamp(size, 1, spec.limits.request_size) == size
    return cast(_require(size, within[:1] & within[1:], "check_size"), "float64")


def take_raw(spec: Spec, pixels: Node) -> tuple[Node, Node]:
    """The RGB image and its height and width."""
    image = pixels.gpu() if spec.serving.device == "gpu" else pixels
    if spec.serving.guard:
        return image, fn.shapes(pixels, dtype=types.FLOAT64)[:2]
    shape = fn.shapes(pixels, dtype=types.INT32)
    area = cast(shape[:1], "int64") * shape[1]
    # A reshape to nothing succeeds on an empty image, so the size carries the check.
    allowed = math.clamp(area, 1, spec.limits.pixels) == area
    return image, cast(_require(shape, allowed, "check_pixels")[:2], "float64")


def take_encoded(spec: Spec, data: Node) -> tuple[Node, Node]:
    """The image in the tensor's channel order, and its height and width from the header."""
    upright = spec.decode.exif_orientation
    shape = _peek(data, adjust_orientation=upright, dtype=types.FLOAT64, name="read_header")
    on_gpu: dict[str, Any] = {"device": "mixed", **_GPU_DECODER}
    image = _decode(
        data,
        output_type=types.BGR if spec.tensor.color == "bgr" and not spec.decode.gray else types.RGB,
        adjust_orientation=upright,
        name="decode",
        **(on_gpu if spec.serving.device == "gpu" else {}),
    )
    return image, shape[:2]


def within_output_limit(spec: Spec, source: Node, target: Node) -> Node:
    """The source's size, unless the image is so thin that it would be enlarged past the limit."""
    limits = upload_limits(spec)
    if spec.serving.guard or not (limits.covered_side or limits.spread_side):
        return source
    side = limits.covered_side or limits.spread_side
    if "size" in spec.per_request:
        side = math.max(target[:1], target[1:])
    long, short = math.max(source[:1], source[1:]), math.min(source[:1], source[1:])
    enlarged = limits.enlarged_pixels(long, short, side)
    return _require(source, enlarged <= limits.max_output_pixels, "check_output")
