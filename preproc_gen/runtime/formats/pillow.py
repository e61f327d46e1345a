"""This module reads samples with Pillow's help, for the SDK and the Python engine.

Pillow is imported where it is used, so that importing the SDK does not load it.
"""

from __future__ import annotations

import io
import struct
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from . import tiff, tiff_codecs
from .orientation import ORIENTATION_TAG

if TYPE_CHECKING:
    from PIL import Image


def read_samples(image: Image.Image) -> np.ndarray:
    """Return a Pillow image's samples. Only a grey image keeps 16 bits."""
    # Pillow's modes for grey of over 8 bits are "I", "I;16" and the like.
    if not image.mode.startswith("I"):
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    tags = getattr(image, "tag_v2", {})
    unused_bits = 16 - int(np.max(tags.get(tiff.BITS, 16)))
    grey = np.asarray(image).astype(np.uint16)[..., None] << unused_bits
    # Pillow inverts a TIFF in which zero is white only if it has 8 bits or fewer.
    return ~grey if tags.get(tiff.PHOTOMETRIC) == tiff.WHITE_IS_ZERO else grey


def read_tiff(data: bytes) -> np.ndarray:
    """Return a TIFF's upright samples, read by whichever decoder is right for its layout."""
    from PIL import Image

    file = tiff.Tiff(memoryview(data))
    if not file.suits_pillow:
        return file.read_samples(_decompress_with_libtiff)
    with Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
        return read_samples(image)


def read_orientation(image: Image.Image) -> object:
    """Return the orientation in an image's EXIF block. XMP is ignored, as DALI ignores it."""
    from PIL import Image

    exif = Image.Exif()
    # A damaged block means no orientation, as it does for other decoders.
    with suppress(SyntaxError, struct.error):
        exif.load(image.info.get("exif", b""))
    return exif.get(ORIENTATION_TAG)


def _decompress_with_libtiff(segment: tiff_codecs.Segment) -> bytes:
    """Decompress one strip or tile by wrapping it in a grey 8-bit TIFF, which Pillow reads well."""
    from PIL import Image

    compression, data, row_bytes, rows, _ = segment
    if compression in (tiff_codecs.UNCOMPRESSED, *tiff_codecs.DEFLATE):
        return tiff_codecs.decompress(segment)
    # The wrapper is a header, then the data as its only strip, and then a directory of tags.
    header_bytes, uint32_type = 8, 4
    tags = {
        tiff.WIDTH: row_bytes,
        tiff.HEIGHT: rows,
        tiff.BITS: 8,
        tiff.COMPRESSION: compression,
        tiff.PHOTOMETRIC: tiff.BLACK_IS_ZERO,
        tiff.STRIP_OFFSETS: header_bytes,
        tiff.STRIP_LENGTHS: len(data),
    }
    header = b"II*\0" + struct.pack("<I", header_bytes + len(data))
    entries = [struct.pack("<HHII", tag, uint32_type, 1, value) for tag, value in tags.items()]
    no_next_page = bytes(4)
    wrapper = b"".join([header, data, struct.pack("<H", len(tags)), *entries, no_next_page])
    with Image.open(io.BytesIO(wrapper), formats=["TIFF"]) as image:
        return image.tobytes()
