"""This module derives a pipeline's limits, so that no upload can take unbounded memory."""

import math

from preproc_gen.runtime.headers import UploadLimits
from preproc_gen.spec.model import Spec

# The default of `limits.output_megapixels` is at least this for an image, and at least the next
# value for a clip, a volume or a signal.
_MIN_OUTPUT_PIXELS = 17_000_000
_MIN_OUTPUT_PIXELS_OF_A_STACK = 64_000_000
# These filters resize the whole image, even when a crop keeps only a part.
_WHOLE_IMAGE_FILTERS = ("opencv_area", "opencv_area_linear", "opencv_nearest", "pillow_nearest")
_PHONE_PHOTO_PIXELS = 15_000_000


def upload_limits(spec: Spec) -> UploadLimits:
    """Return the limits against which the SDK and the server check each upload."""
    covered_side, spread_side = _enlarged_sides(spec)
    return UploadLimits(
        max_pixels=spec.limits.pixels,
        max_bytes=spec.limits.bytes,
        max_size=spec.limits.request_size,
        upright=spec.decode.exif_orientation,
        max_output_pixels=_max_output_pixels(spec),
        max_batch_pixels=_max_batch_pixels(spec),
        covered_side=covered_side,
        spread_side=spread_side,
        deep=spec.input_dtype != "uint8",
        dali_decoder=spec.decodes_with_dali,
        gpu_decoder=spec.decodes_with_dali and spec.preprocesses_on_gpu,
        alpha=spec.decode.alpha,
        bits=spec.decode.bits,
        pads_to_square=spec.pad.to_square,
    )


def _enlarged_sides(spec: Spec) -> tuple[int, int]:
    """Return `covered_side` and `spread_side`, which say how a very thin image would grow.

    Each is the length to which the image's short side is enlarged, or 0 if it does not apply.
    With `covered_side`, the long side grows in proportion. With `spread_side`, it keeps its length.
    """
    resize, margins = spec.resize, spec.pad.margins
    if not spec.has_pictures or spec.pad.to_square:
        return 0, 0
    target = max(resize.height, resize.width)
    computes_only_the_crop = spec.crop and resize.filter not in _WHOLE_IMAGE_FILTERS
    covers_target = resize.mode in ("not_smaller", "least_change") and not resize.max_size
    if covers_target and not computes_only_the_crop:
        return target, 0
    if resize.mode == "none" and margins:
        return 0, max(margins.top + margins.bottom, margins.left + margins.right)
    # Every other filter resizes one axis at a time, so the image between its passes can be large.
    has_two_passes = resize.filter != "opencv_linear"
    if has_two_passes and (spec.crop or resize.mode in ("stretch", "fit_height")):
        return 0, target
    return 0, 0


def _max_output_pixels(spec: Spec) -> int:
    """Return the most pixels that one input may be enlarged to."""
    limits = spec.limits
    if limits.output_megapixels:
        return round(limits.output_megapixels * 1e6)
    if spec.axes == 2:
        pixels = max(_MIN_OUTPUT_PIXELS, 4 * max(spec.resize.height, spec.resize.width) ** 2)
    else:
        usual_output = math.prod(max(length, 1) for length in spec.extent)
        pixels = max(_MIN_OUTPUT_PIXELS_OF_A_STACK, usual_output)
    if "size" in spec.per_request:
        return max(pixels, limits.request_size**2)
    return pixels


def _max_batch_pixels(spec: Spec) -> int:
    """Return the most pixels that the uploads of one batch may hold together."""
    if spec.limits.batch_megapixels:
        return round(spec.limits.batch_megapixels * 1e6)
    pixels = spec.limits.pixels * 3 // 2
    has_static_batch = spec.model and spec.model.inputs and spec.model.batching.static_size > 1
    if spec.serving.dynamic_batching or has_static_batch:
        # The client cannot choose a smaller batch, so a batch full of phone photos must fit.
        return max(pixels, _PHONE_PHOTO_PIXELS * spec.serving.max_batch_size)
    return pixels
