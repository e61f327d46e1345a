"""All that stands between an upload and DALI's decoder.

In a DALI graph each of these checks would take several operators, at 20 microseconds or more each.
"""

import struct
import zlib
from collections.abc import Sequence

import numpy as np

from .headers import UploadLimits
from .refusals import Refused, blaming

_JPEG_COMMENT = 0xFE


def screen_request(
    limits: UploadLimits, images: Sequence[np.ndarray] | np.ndarray, sizes: np.ndarray | None
) -> int:
    """Mends files in place, and returns the pixels of the largest. Raises ValueError."""
    areas = []
    for index, image in enumerate(images):
        with blaming(index, len(images)):
            areas.append(_screen(limits, image, None if sizes is None else sizes[index]))
    if images[0].ndim == 1:
        with blaming():
            limits.check_batch(sum(areas))
    return max(areas)


def _screen(limits: UploadLimits, image: np.ndarray, size: np.ndarray | None) -> int:
    if image.ndim == 1:
        header = limits.screen(image.data)
        width, height = header.width, header.height
        if header.kind == "PNG":
            _check_chunks(image.data)
        # Up to 2.1.1, DALI would turn such a JPEG's size and not its pixels.
        for marker in header.hiding_exif:
            image[marker + 1] = _JPEG_COMMENT
    else:
        *_, depth, height, width, _ = (1, 1, *image.shape)
        limits.check_area(width, height, depth)
    if size is not None:
        limits.check_size(size.min(), size.max())
    limits.check_output(width, height, None if size is None else int(size.max()))
    return width * height


def _check_chunks(png: memoryview) -> None:
    """A file that fails inside DALI fails its batch, and has the whole pipeline built again."""
    at, kind = 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack(">I4s", bytes(png[at : at + 8]).ljust(8))
        end = at + 8 + length
        # Decoders pass over a damaged chunk that holds no pixels.
        is_damaged = kind in (b"IHDR", b"PLTE", b"IDAT") and (
            zlib.crc32(png[at + 4 : end]).to_bytes(4, "big") != png[end : end + 4]
        )
        if is_damaged or end + 4 > len(png) or not kind.isalpha():
            raise Refused("it is a corrupt PNG; upload it again")
        at = end + 4
