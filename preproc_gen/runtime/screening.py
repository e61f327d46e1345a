"""This module screens the images of a request, which means checking them before they are decoded.

Inside a DALI graph, each check would take several operators of 20 microseconds or more, and a
failed check would fail every request in the batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import conversion
from .formats import jpeg
from .formats.png import Png
from .headers import Header, UploadLimits
from .refusals import reporting_refusal


class ScreeningResult(NamedTuple):
    """Holds what screening found out about an image that it did not refuse."""

    # The file for DALI to decode in place of the upload, if the upload had to be converted.
    replacement: bytes | None
    # Whether the file may share a batch with other requests: it is small, and certain to decode.
    is_safe_to_batch: bool


def screen_request(
    limits: UploadLimits,
    images: Sequence[np.ndarray] | np.ndarray,
    sizes: np.ndarray | None,
    shared_pixels: float = 0,
) -> list[ScreeningResult]:
    """Check each file or raw image of a request. This may change a JPEG in place.

    Args:
        limits: What the pipeline accepts.
        images: The files, as rows of bytes, or the raw images.
        sizes: The output size that the request asks for, for each image.
        shared_pixels: The most pixels of a file that may share a batch with other requests. Only
            such a file gets the costly check of whether it is certain to decode.

    Raises:
        BadRequest: An image is refused.
    """
    headers = []
    for index, image in enumerate(images):
        with reporting_refusal(index, len(images)):
            headers.append(check_image(limits, image, None if sizes is None else sizes[index]))
    with reporting_refusal():
        limits.check_batch(sum(header.width * header.height for header in headers if header))
    results = []
    for index, (image, header) in enumerate(zip(images, headers, strict=True)):
        if header is None or not limits.dali_decoder:
            results.append(ScreeningResult(None, is_safe_to_batch=False))
            continue
        is_small = header.width * header.height <= shared_pixels
        with reporting_refusal(index, len(images)):
            results.append(_prepare_for_dali(limits, image, header, is_small))
    return results


def check_image(limits: UploadLimits, image: np.ndarray, size: np.ndarray | None) -> Header | None:
    """Check one file or raw image against the limits. Return a file's header, or else None."""
    header = None
    if image.ndim == 1:
        header = limits.screen(image.data)
        width, height = header.width, header.height
    else:
        # An image has no depth axis, and a signal has no height axis either. Each counts as 1.
        padded_shape = (1, 1, *image.shape)
        depth, height, width, _ = padded_shape[-4:]
        limits.check_area(width, height, depth)
    requested_side = None
    if size is not None:
        limits.check_size(size.min(), size.max())
        requested_side = int(size.max())
    limits.check_output(width, height, requested_side)
    return header


def _prepare_for_dali(
    limits: UploadLimits, file: np.ndarray, header: Header, is_small: bool
) -> ScreeningResult:
    """Repair or convert a file that DALI would misread, and decide whether it may share a batch."""
    if header.kind == "JPEG":
        # If a JPEG's first APP1 segment is not EXIF, DALI up to 2.1.1 applies the EXIF rotation to
        # the size but not to the pixels. It skips the earlier segments if they become comments.
        for position in header.segments_before_exif:
            file[position + 1] = jpeg.COMMENT
        return ScreeningResult(None, is_small and jpeg.is_certain_to_decode(file.data))
    if header.kind == "PNG":
        png = Png(file.data)
        replacement = conversion.convert_png(limits, png, header)
        if replacement is None:
            return ScreeningResult(None, is_small and png.is_certain_to_decode())
        # The replacement keeps the EXIF block, which has not been checked.
        return ScreeningResult(replacement, is_small and not png.exif)
    replacement = conversion.convert_other(limits, file.data, header)
    # Of the other formats, only a file that the guard has written itself is certain to decode.
    return ScreeningResult(replacement, is_small and replacement is not None)
