"""This module converts the rare upload that DALI would not decode as the spec says.

DALI drops alpha, keeps the high byte of 16 bits, and misreads some TIFFs. The guard decodes such a
file itself, refuses it if it would come out blank, and otherwise hands DALI an 8-bit RGB PNG.
Decoding in numpy is slow, so each function first tries quick checks that can show that DALI's own
result will be correct.
"""

import numpy as np

from .formats import bmp, flatten, webp
from .formats.png import Png, encode
from .formats.tiff import Tiff
from .headers import Header, UploadLimits
from .refusals import Unsupported

_WORKAROUNDS = "save it as a PNG, send it with the SDK, or generate with --engine python"
# Python decompresses LZW at a few megabytes a second, while other requests wait for the guard.
_MAX_LZW_BYTES = 20_000_000
# Compressing is slower than copying, so it is only worth it to spare Triton's shared memory.
_MAX_UNCOMPRESSED_BYTES = 32_000_000


def convert_png(limits: UploadLimits, png: Png, header: Header) -> bytes | None:
    """Return the file to decode in place of a PNG, or None if DALI can take the PNG itself."""
    if (
        _png_alpha_may_matter(limits, png, header)
        or limits.is_misread_by_dali(header)
        or _png_low_bytes_may_matter(limits, png, header)
    ):
        return _as_rgb_png(limits, png.read_samples(), header, png.exif)
    return None


def _png_alpha_may_matter(limits: UploadLimits, png: Png, header: Header) -> bool:
    """Return False if it is certainly right to drop the PNG's alpha channel, as DALI does."""
    if not header.has_alpha or limits.alpha == "drop":
        return False
    if limits.alpha is None and png.has_colour_edge():
        # The default is to drop alpha, unless the colours alone would be a blank picture.
        return False
    return not png.is_certainly_opaque()


def _png_low_bytes_may_matter(limits: UploadLimits, png: Png, header: Header) -> bool:
    """Return False if it is certainly right to keep only each sample's high byte, as DALI does."""
    if header.bits != 16 or limits.bits == 16:
        return False
    if limits.bits is not None:
        return True
    first_row_colours, _ = flatten.split_alpha(png.read_first_row())
    return not flatten.uses_full_16_bit_range(first_row_colours)


def convert_other(limits: UploadLimits, data: memoryview, header: Header) -> bytes | None:
    """Return the file to decode in place of a TIFF, BMP or WebP, or None if DALI can take it."""
    if header.kind == "TIFF":
        return _convert_tiff(limits, Tiff(data), header)
    if header.kind == "WebP":
        _check_webp(limits, data, header)
    elif header.has_alpha:
        return _as_rgb_png(limits, bmp.read_rgba(data), header)
    return None


def _convert_tiff(limits: UploadLimits, tiff: Tiff, header: Header) -> bytes | None:
    """Return the PNG to decode in place of a TIFF, or None if DALI can take the TIFF itself."""
    if _dali_decodes_correctly(limits, tiff, header):
        tiff.check_compressed_data()
        return None
    lzw_bytes = sum(tiff.lzw_lengths)
    if lzw_bytes > _MAX_LZW_BYTES:
        raise Unsupported(
            f"it is a TIFF that must be converted, and its {lzw_bytes / 1e6:.0f} MB of LZW "
            f"data are over the {_MAX_LZW_BYTES / 1e6:.0f} MB that this server converts; "
            f"{_WORKAROUNDS}"
        )
    return _as_rgb_png(limits, tiff.read_samples(), header)


def _dali_decodes_correctly(limits: UploadLimits, tiff: Tiff, header: Header) -> bool:
    """Return True if the tags, or the values of one strip or tile, show that DALI will be right."""
    if limits.is_misread_by_dali(header):
        return False
    # A TIFF that DALI reads has alpha or 16 bits, but never both.
    setting: object
    if header.has_alpha and limits.alpha != "drop":
        setting, has_visible_content = limits.alpha, flatten.colours_vary
    elif header.bits == 16 and limits.bits != 16:
        setting, has_visible_content = limits.bits, flatten.uses_full_16_bit_range
    else:
        return True
    # DALI does only what the default settings do. Those are right unless the result is blank.
    if setting is not None:
        return False
    is_too_slow_to_sample = max(tiff.lzw_lengths, default=0) > _MAX_LZW_BYTES
    if is_too_slow_to_sample:
        return False
    colours, _ = flatten.split_alpha(tiff.read_middle_segment())
    return has_visible_content(colours)


def _check_webp(limits: UploadLimits, data: memoryview, header: Header) -> None:
    """Refuse a WebP that would need converting, because the guard cannot decode that format."""
    if limits.is_misread_by_dali(header):
        raise Unsupported(f"it is a WebP with EXIF data, which DALI mishandles; {_WORKAROUNDS}")
    if header.has_alpha and flatten.uses_alpha(limits.alpha):
        raise Unsupported(
            f"it is a transparent WebP, to which DALI cannot apply decode.alpha; {_WORKAROUNDS}"
        )
    if header.has_alpha and limits.alpha is None and not webp.has_colour_content(data, header):
        raise Unsupported(
            "it is a transparent WebP whose content may all be in the alpha channel, which DALI "
            f"drops; {_WORKAROUNDS}, or with --set decode.alpha=drop to skip this check"
        )


def _as_rgb_png(
    limits: UploadLimits, samples: np.ndarray, header: Header, exif: bytes = b""
) -> bytes:
    """Apply `decode.alpha` and `decode.bits` to the samples, and return an 8-bit RGB PNG."""
    rgb = flatten.to_rgb(samples, limits.alpha, limits.bits_for(header))
    zlib_level = 1 if rgb.nbytes > _MAX_UNCOMPRESSED_BYTES else 0
    return encode(rgb, compression=zlib_level, exif=exif)
