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
    if not image.mode.startswith("I"):
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    tags = getattr(image, "tag_v2", {})
    unused_bits = 16 - int(np.max(tags.get(tiff.BITS, 16)))
    grey = np.asarray(image).astype(np.uint16)[..., None] << unused_bits
    # Pillow inverts such a TIFF only when it has 8 bits or fewer.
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
    # No decoder turns an image whose block it cannot read.
    with suppress(SyntaxError, struct.error):
        exif.load(image.info.get("exif", b""))
    return exif.get(ORIENTATION_TAG)


def _decompress_with_libtiff(segment: tiff_codecs.Segment) -> bytes:
    """Decompress one strip or tile by wrapping it in a grey 8-bit TIFF, which Pillow reads well."""
    from PIL import Image

    compression, data, row_bytes, rows, _ = segment
    if compression in (tiff_codecs.UNCOMPRESSED, *tiff_codecs.DEFLATE):
        return tiff_codecs.decompress(segment)
    # These are the width, height, bits, compression, "black is zero", and the strip's place.
    tags = {256: row_bytes, 257: rows, 258: 8, 259: compression, 262: 1, 273: 8, 279: len(data)}
    entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items()]
    start = b"II*\0" + struct.pack("<I", 8 + len(data))
    wrapper = b"".join([start, data, struct.pack("<H", len(tags)), *entries, bytes(4)])
    with Image.open(io.BytesIO(wrapper), formats=["TIFF"]) as image:
        return image.tobytes()
