"""From an upload to an image of a known size, refusing what must not reach the decoder."""

from typing import Any

from nvidia.dali import fn, math, types

from preproc_gen.engines.dali import misread_files
from preproc_gen.engines.dali.nodes import Node, cast
from preproc_gen.errors import REFUSED
from preproc_gen.headers import ODD_SAMPLES
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

# The newest DALI applies EXIF orientation in both of its decoders; 2.1.1 only in this one.
_decode = fn.experimental.decoders.image
_peek = fn.experimental.peek_image_shape

_MISREAD = {
    "check_bmp": misread_files.TRUNCATED_BMP,
    "check_tiff": misread_files.GREY_TIFF_WITH_ALPHA,
    "check_floats": misread_files.FLOAT_TIFF,
    "check_webp": misread_files.WEBP_WITH_EXIF,
}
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
    limits, derived = spec.limits, upload_limits(spec)
    reasons = {
        "check_empty": "it is empty",
        "check_bytes": f"it is over the limit of {limits.megabytes:g} MB",
        "check_header": "it is not an image that the server reads (text, HTML, GIF and AVIF are "
        "not), or is truncated; send a whole JPEG, PNG, BMP, WebP or TIFF",
        "check_pixels": f"it is over the limit of {limits.megapixels:g} megapixels, or has none",
        "check_webp": "it is a WebP with EXIF data, which the decoder mishandles; convert it",
        "check_tiff": "it is a grey TIFF with alpha, which the decoder misreads; convert it",
        "check_floats": ODD_SAMPLES,
        "check_output": derived.output_refusal(),
        "check_batch": "the images of one batch are together over the limit of "
        f"{derived.max_batch_pixels / 1e6:g} megapixels; send fewer at once, or raise "
        "limits.batch_megapixels",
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
    kinds = misread_files.misread_kinds(data, shape)
    for name, bit in _MISREAD.items():
        if upright or bit != misread_files.WEBP_WITH_EXIF:
            data = _require(data, kinds & bit == 0, name)
    pixels, limits = shape[:1] * shape[1:2], upload_limits(spec)
    data = _require(data, pixels <= limits.max_pixels, "check_pixels")
    if limits.max_pixels * spec.serving.max_batch_size > limits.max_batch_pixels:
        data = _require(data, _fits_batch(pixels, limits.max_batch_pixels), "check_batch")
    on_gpu: dict[str, Any] = {"device": "mixed", **_GPU_DECODER}
    image = _decode(
        misread_files.with_xmp_as_comment(data) if upright else data,
        output_type=types.BGR if spec.tensor.color == "bgr" else types.RGB,
        adjust_orientation=upright,
        name="decode",
        **(on_gpu if spec.serving.device == "gpu" else {}),
    )
    return image, shape[:2]


def _fits_batch(pixels: Node, limit: int) -> Node:
    """Whether the whole batch is within the limit. DALI has means across a batch, but no sum."""
    # The mean of a permutation of 0 to N - 1 gives N.
    own = cast(fn.stack(pixels, fn.batch_permutation() + pixels * 0), "float32")
    mean = own - fn.normalize(own, axes=[1], batch=True, stddev=1.0)
    # The means are in float32, so a batch that is just at the limit needs some slack.
    return mean[0] * (2 * mean[1] + 1) <= limit * 1.00001


def within_output_limit(spec: Spec, source: Node, target: Node) -> Node:
    """The source's size, unless the image is so thin that it would be enlarged past the limit."""
    limits = upload_limits(spec)
    if not limits.covered_side and not limits.spread_side:
        return source
    side = limits.covered_side or limits.spread_side
    if "size" in spec.per_request:
        side = math.max(target[:1], target[1:])
    long, short = math.max(source[:1], source[1:]), math.min(source[:1], source[1:])
    enlarged = limits.enlarged_pixels(long, short, side)
    return _require(source, enlarged <= limits.max_output_pixels, "check_output")
