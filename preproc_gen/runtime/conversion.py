"""This module converts the rare upload that DALI would not decode as the spec says.

DALI drops alpha, keeps the high byte of 16 bits, and misreads some TIFFs. The guard decodes such a
file itself, refuses it if it would come out blank, and otherwise hands DALI an 8-bit RGB PNG.
Decoding in numpy is slow, so each function first looks for cheap evidence that DALI is right.
"""

import numpy as np

from .formats import bmp, flatten, webp
from .formats.png import Png, encode
from .formats.tiff import Tiff
from .headers import Header, UploadLimits
from .refusals import Unsupported

_OTHER_WAYS = "save it as a PNG, send it with the SDK, or generate with --engine python"
# Python decompresses LZW at a few megabytes a second, while other requests wait for the guard.
_MAX_LZW_BYTES = 20_000_000
# Compressing is slower than copying, so it is only worth it to spare Triton's shared memory.
_MAX_UNCOMPRESSED_BYTES = 32_000_000


def convert_png(limits: UploadLimits, png: Png, header: Header) -> bytes | None:
    """Return the file to decode in place of a PNG, or None if DALI can take the PNG itself."""
    alpha_matters = header.has_alpha and limits.alpha != "drop"
    if alpha_matters and limits.alpha is None:
        alpha_matters = not png.has_colour_edge()
    if alpha_matters:
        alpha_matters = not png.is_certainly_opaque()
    if not alpha_matters and not limits.is_misread_by_dali(header):
        if header.bits != 16 or limits.bits == 16:
            return None
        if limits.bits is None and _needs_16_bits(png.read_first_row()):
            return None
    return _as_plain_png(limits, png.read_samples(), header, png.exif)


def convert_other(limits: UploadLimits, data: memoryview, header: Header) -> bytes | None:
    """Return the file to decode in place of a TIFF, BMP or WebP, or None if DALI can take it."""
    if header.kind == "TIFF":
        return _convert_tiff(limits, Tiff(data), header)
    if header.kind == "WebP":
        _check_webp(limits, data, header)
    elif header.has_alpha:
        return _as_plain_png(limits, bmp.read_rgba(data), header)
    return None


def _convert_tiff(limits: UploadLimits, tiff: Tiff, header: Header) -> bytes | None:
    if _dali_can_take(limits, tiff, header):
        tiff.check_compressed_data()
        return None
    lzw_bytes = sum(tiff.lzw_lengths)
    if lzw_bytes > _MAX_LZW_BYTES:
        raise Unsupported(
            f"it is a TIFF that must be converted, and its {lzw_bytes / 1e6:.0f} MB of LZW "
            f"data are over the {_MAX_LZW_BYTES / 1e6:.0f} MB that this server converts; "
            f"{_OTHER_WAYS}"
        )
    return _as_plain_png(limits, tiff.read_samples(), header)


def _dali_can_take(limits: UploadLimits, tiff: Tiff, header: Header) -> bool:
    """Return True if the tags, or the values of one strip or tile, show that DALI will be right."""
    if limits.is_misread_by_dali(header):
        return False
    # A TIFF that DALI reads has alpha or 16 bits, but never both.
    if header.has_alpha and limits.alpha != "drop":
        is_default, shows_content = limits.alpha is None, flatten.colours_vary
    elif header.bits == 16 and limits.bits != 16:
        is_default, shows_content = limits.bits is None, flatten.needs_16_bits
    else:
        return True
    if not is_default or max(tiff.lzw_lengths, default=0) > _MAX_LZW_BYTES:
        return False
    return shows_content(flatten.split_alpha(tiff.read_middle_segment())[0])


def _check_webp(limits: UploadLimits, data: memoryview, header: Header) -> None:
    """Refuse a WebP that would need converting, because the guard cannot decode that format."""
    if limits.is_misread_by_dali(header):
        raise Unsupported(f"it is a WebP with EXIF data, which DALI mishandles; {_OTHER_WAYS}")
    if header.has_alpha and flatten.uses_alpha(limits.alpha):
        raise Unsupported(
            f"it is a transparent WebP, to which DALI cannot apply decode.alpha; {_OTHER_WAYS}"
        )
    if header.has_alpha and limits.alpha is None and not webp.has_colour_content(data, header):
        raise Unsupported(
            "it is a transparent WebP whose content may all be in the alpha channel, which DALI "
            f"drops; {_OTHER_WAYS}, or with --set decode.alpha=drop to skip this check"
        )


def _needs_16_bits(samples: np.ndarray) -> bool:
    return flatten.needs_16_bits(flatten.split_alpha(samples)[0])


def _as_plain_png(
    limits: UploadLimits, samples: np.ndarray, header: Header, exif: bytes = b""
) -> bytes:
    rgb = flatten.to_rgb(samples, limits.alpha, limits.bits_for(header))
    return encode(rgb, compression=int(rgb.nbytes > _MAX_UNCOMPRESSED_BYTES), exif=exif)
