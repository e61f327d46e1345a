"""What a pipeline refuses, so that no upload can take an unbounded amount of memory."""

import math

from preproc_gen.runtime.headers import UploadLimits
from preproc_gen.spec.model import Spec

_LEAST_OUTPUT_PIXELS = 17_000_000
_LEAST_STACKED_OUTPUT_PIXELS = 64_000_000
# These resize the whole image, even under a crop.
_WHOLE_IMAGE_FILTERS = ("opencv_area", "opencv_area_linear", "opencv_nearest", "pillow_nearest")
# Where a client does not choose the batch, a phone's usual photos must always fit in it.
_BATCH_PIXELS_FOR_EACH_PLACE = 15_000_000


def upload_limits(spec: Spec) -> UploadLimits:
    limits, resize = spec.limits, spec.resize
    target = max(resize.height, resize.width)
    covered_side = spread_side = 0
    windowed = spec.crop and resize.filter not in _WHOLE_IMAGE_FILTERS
    if not spec.has_pictures:
        target = 0
    elif resize.mode in ("not_smaller", "least_change") and not windowed and not resize.max_size:
        covered_side = target
    elif resize.mode == "none":
        margins = spec.pad.margins
        spread_side = (
            max(margins.top + margins.bottom, margins.left + margins.right) if margins else 0
        )
    elif resize.filter != "opencv_linear" and (
        spec.crop or resize.mode in ("stretch", "fit_height")
    ):
        # These filters resize one axis at a time.
        spread_side = target

    output = max(_LEAST_OUTPUT_PIXELS, 4 * target**2)
    if spec.axes != 2:
        output = max(_LEAST_STACKED_OUTPUT_PIXELS, math.prod(max(each, 1) for each in spec.extent))
    if "size" in spec.per_request:
        output = max(output, limits.request_size**2)
    batch = limits.pixels * 3 // 2
    if spec.serving.dynamic_batching or (
        spec.model and spec.model.inputs and spec.model.batching.exact > 1
    ):
        batch = max(batch, _BATCH_PIXELS_FOR_EACH_PLACE * spec.serving.max_batch_size)
    return UploadLimits(
        max_pixels=limits.pixels,
        max_bytes=limits.bytes,
        max_size=limits.request_size,
        upright=spec.decode.exif_orientation,
        max_output_pixels=round(limits.output_megapixels * 1e6)
        if limits.output_megapixels
        else output,
        max_batch_pixels=round(limits.batch_megapixels * 1e6) if limits.batch_megapixels else batch,
        covered_side=covered_side,
        spread_side=spread_side,
        deep=spec.input_dtype != "uint8",
        gpu_decoder=spec.preprocesses_on_gpu and spec.input == "encoded" and not spec.is_staged,
    )
