"""This module builds the start of the graph, which turns an upload into an image of a known size.

The guard has already checked every file (runtime/screening.py). Raw pixels may arrive without a
guard, and then the graph checks the limits itself.
"""

from typing import Any

from nvidia.dali import fn, math, types

from preproc_gen.build.engines.dali.nodes import Node, cast
from preproc_gen.protocol.errors import REFUSED
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

# DALI 2.1.1 and earlier apply EXIF orientation only in the experimental decoder.
_decode = fn.experimental.decoders.image
_peek = fn.experimental.peek_image_shape

_GPU_DECODER = {
    # Upsample chroma as libjpeg does.
    "jpeg_fancy_upsampling": True,
    # Give the hardware decoder the share that DALI recommends, and allocate its buffers early.
    "hw_decoder_load": 0.65,
    "preallocate_width_hint": 1920,
    "preallocate_height_hint": 1080,
    # Pinned threads would compete with Triton's for the same cores.
    "affine": False,
}


def refusals(spec: Spec) -> dict[str, str]:
    """Return the error message for each operator that can refuse an upload, by its name."""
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


def _require(data: Node, condition: Node, name: str) -> Node:
    """Return `data` without a copy, and fail the run if the condition is false.

    DALI has no assert operator. A reshape to [-1] succeeds, and a reshape to [0] fails.
    """
    return fn.reshape(data, shape=condition * -1, name=name)


def requested_size(spec: Spec, size: Node) -> Node:
    """Return the request's target height and width as float64."""
    if spec.serving.guard:
        return cast(size, "float64")
    is_allowed = math.clamp(size, 1, spec.limits.request_size) == size
    return cast(_require(size, is_allowed[:1] & is_allowed[1:], "check_size"), "float64")


def take_raw(spec: Spec, pixels: Node) -> tuple[Node, Node]:
    """Return the RGB image on the spec's device, and its height and width."""
    image = pixels.gpu() if spec.serving.device == "gpu" else pixels
    if spec.serving.guard:
        return image, fn.shapes(pixels, dtype=types.FLOAT64)[:2]
    shape = fn.shapes(pixels, dtype=types.INT32)
    area = cast(shape[:1], "int64") * shape[1]
    # A reshape to [0] would succeed on an empty image, so the check is applied to its shape.
    allowed = math.clamp(area, 1, spec.limits.pixels) == area
    return image, cast(_require(shape, allowed, "check_pixels")[:2], "float64")


def take_encoded(spec: Spec, data: Node) -> tuple[Node, Node]:
    """Return the decoded image in the tensor's channel order, and its height and width."""
    upright = spec.decode.exif_orientation
    # The size comes from the header, because a GPU's results cannot return to the host here.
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
    """Return the source's size. Fail the run if resizing would enlarge it past the pixel limit.

    That happens to a very thin image, when the resize makes its short side cover the target.
    """
    limits = upload_limits(spec)
    if spec.serving.guard or not (limits.covered_side or limits.spread_side):
        return source
    side = limits.covered_side or limits.spread_side
    if "size" in spec.per_request:
        side = math.max(target[:1], target[1:])
    long, short = math.max(source[:1], source[1:]), math.min(source[:1], source[1:])
    enlarged = limits.enlarged_pixels(long, short, side)
    return _require(source, enlarged <= limits.max_output_pixels, "check_output")
