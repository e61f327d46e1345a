"""From an upload to an image of a known size, refusing what must not reach the decoder."""

from typing import Any

from nvidia.dali import fn, math, types

from preproc_gen.errors import REFUSED
from preproc_gen.graph.nodes import Node, cast, choose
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
    reasons = {
        "check_empty": "it is empty",
        "check_bytes": f"it is over the limit of {limits.megabytes:g} MB",
        "check_header": "it is not an image that the server reads (text, HTML, GIF and AVIF are "
        "not), or is truncated; send a whole JPEG, PNG, BMP, WebP or TIFF",
        "check_pixels": f"it is over the limit of {limits.megapixels:g} megapixels, or has none",
        "check_webp": "it is a WebP with EXIF data, which the decoder mishandles; convert it",
        "check_tiff": "it is a grey TIFF with alpha, which the decoder misreads; convert it",
        "check_bmp": "it is a truncated BMP",
        "check_size": f"the requested size must be from 1 to {limits.request_size} on each side",
        "decode": "it is truncated or corrupt, or of a kind that the decoder cannot read",
    }
    return {name: REFUSED + reason for name, reason in reasons.items()}


def _require(data: Node, holds: Node, name: str) -> Node:
    """Pass `data` on without a copy, or fail: a reshape to nothing stands in for an assert."""
    return fn.reshape(data, shape=holds * -1, name=name)


def requested_size(spec: Spec, size: Node) -> Node:
    within = math.clamp(size, 1, spec.limits.request_size) == size
    return cast(_require(size, within[:1] & within[1:], "check_size"), "float64")


def take_raw(spec: Spec, pixels: Node) -> tuple[Node, Node]:
    """The RGB image and its height and width."""
    shape = fn.shapes(pixels, dtype=types.INT32)
    area = cast(shape[:1], "int64") * shape[1]
    # A reshape to nothing succeeds on an empty image, so the size carries the check.
    allowed = math.clamp(area, 1, spec.limits.pixels) == area
    size = cast(_require(shape, allowed, "check_pixels")[:2], "float64")
    return (pixels.gpu() if spec.serving.device == "gpu" else pixels), size


def take_encoded(spec: Spec, data: Node) -> tuple[Node, Node]:
    """The image in the tensor's channel order, and its height and width from the header."""
    upright = spec.decode.exif_orientation
    length = fn.shapes(data, dtype=types.INT32)
    data = fn.reshape(data, shape=math.max(length, 1), name="check_empty")
    data = fn.reshape(data, shape=math.min(length, spec.limits.bytes), name="check_bytes")
    shape = _peek(
        data,
        adjust_orientation=upright,
        image_type=types.ANY_DATA,
        dtype=types.FLOAT64,
        name="check_header",
    )
    is_jpeg = data[0] == 0xFF
    data = choose(
        is_jpeg,
        lambda data, _: data,
        lambda data, shape: _screen_other_formats(data, shape, upright),
        [data, shape],
    )
    data = _require(data, shape[:1] * shape[1:2] <= spec.limits.pixels, "check_pixels")
    on_gpu: dict[str, Any] = {"device": "mixed", **_GPU_DECODER}
    image = _decode(
        data,
        output_type=types.BGR if spec.tensor.color == "bgr" else types.RGB,
        adjust_orientation=upright,
        name="decode",
        **(on_gpu if spec.serving.device == "gpu" else {}),
    )
    return image, shape[:2]


def _screen_other_formats(data: Node, shape: Node, upright: bool) -> Node:
    """Refuse the files on which DALI 2.1.1 crashes or returns wrong pixels."""
    head = fn.slice(data, start=[0], shape=[21], axes=[0], out_of_bounds_policy="pad")
    first = head[:1]
    declared = fn.reinterpret(head[2:6], dtype=types.UINT32)
    whole_bmp = (first != ord("B")) | (declared <= fn.shapes(data))
    data = _require(data, whole_bmp, "check_bmp")
    is_tiff = (first == ord("I")) | (first == ord("M"))
    data = _require(data, is_tiff * shape[2] != 2, "check_tiff")
    if not upright:
        return data
    # An extended WebP has "VP8X" at byte 12, and flags EXIF data in byte 20.
    plain_webp = (first != ord("R")) | (head[15] != ord("X")) | (head[20] & 8 == 0)
    return _require(data, plain_webp, "check_webp")
