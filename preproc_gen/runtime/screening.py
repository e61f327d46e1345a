"""This module checks the images of a request before DALI sees them.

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
from .refusals import blaming


class Screened(NamedTuple):
    """Holds what screening found out about an image that it did not refuse."""

    # The file for DALI to decode in place of the upload, if the upload had to be converted.
    replacement: bytes | None
    # Whether the file is proved to decode. It is False where no proof was asked for.
    is_proved: bool


def screen_request(
    limits: UploadLimits,
    images: Sequence[np.ndarray] | np.ndarray,
    sizes: np.ndarray | None,
    shared_pixels: float = 0,
) -> list[Screened]:
    """Check each file or raw image of a request. This may change a JPEG in place.

    Args:
        limits: What the pipeline accepts.
        images: The files, as rows of bytes, or the raw images.
        sizes: The output size that the request asks for, for each image.
        shared_pixels: Files of up to this many pixels may share a batch with other requests, so
            screening tries to prove that they decode.

    Raises:
        BadRequest: An image is refused.
    """
    headers = []
    for index, image in enumerate(images):
        with blaming(index, len(images)):
            headers.append(check_image(limits, image, None if sizes is None else sizes[index]))
    with blaming():
        limits.check_batch(sum(header.width * header.height for header in headers if header))
    results = []
    for index, (image, header) in enumerate(zip(images, headers, strict=True)):
        if header is None or not limits.dali_decoder:
            results.append(Screened(None, is_proved=False))
            continue
        wants_proof = header.width * header.height <= shared_pixels
        with blaming(index, len(images)):
            results.append(_prepare_for_dali(limits, image, header, wants_proof))
    return results


def check_image(limits: UploadLimits, image: np.ndarray, size: np.ndarray | None) -> Header | None:
    """Check one file or raw image against the limits, and return the header of a file."""
    header = None
    if image.ndim == 1:
        header = limits.screen(image.data)
        width, height = header.width, header.height
    else:
        # A signal has no height, and an image has no depth.
        *_, depth, height, width, _ = (1, 1, *image.shape)
        limits.check_area(width, height, depth)
    if size is not None:
        limits.check_size(size.min(), size.max())
    limits.check_output(width, height, None if size is None else int(size.max()))
    return header


def _prepare_for_dali(
    limits: UploadLimits, file: np.ndarray, header: Header, wants_proof: bool
) -> Screened:
    if header.kind == "JPEG":
        # Up to 2.1.1, DALI turns the size but not the pixels of a JPEG whose first APP1 segment
        # is not EXIF. Marking the earlier segments as comments makes it skip them.
        for position in header.segments_before_exif:
            file[position + 1] = jpeg.COMMENT
        return Screened(None, wants_proof and jpeg.is_certain_to_decode(file.data))
    if header.kind == "PNG":
        png = Png(file.data)
        replacement = conversion.convert_png(limits, png, header)
        if replacement is None:
            return Screened(None, wants_proof and png.is_certain_to_decode())
        # The replacement keeps the EXIF block, which has not been checked.
        return Screened(replacement, wants_proof and not png.exif)
    replacement = conversion.convert_other(limits, file.data, header)
    return Screened(replacement, wants_proof and replacement is not None)
