"""This module reads what a WebP's chunks say about it."""

import struct

from .header import Header

_EXTENDED, _LOSSLESS, _LOSSY = b"VP8X", b"VP8L", b"VP8 "
_ALPHA_FLAG, _EXIF_FLAG = 0x10, 0x08
_SIDE_MASK = (1 << 14) - 1
_MAX_CHUNKS = 16


def read_header(data: memoryview) -> Header:
    """Return the header of a WebP. A file that ends inside it raises IndexError or struct.error."""
    (length_after_riff_header,) = struct.unpack_from("<I", data, 4)
    is_whole = 8 + length_after_riff_header <= len(data)
    first_chunk = bytes(data[12:16])
    has_alpha = has_exif = False
    if first_chunk == _EXTENDED:
        width = int.from_bytes(data[24:27], "little") + 1
        height = int.from_bytes(data[27:30], "little") + 1
        has_alpha, has_exif = bool(data[20] & _ALPHA_FLAG), bool(data[20] & _EXIF_FLAG)
    elif first_chunk == _LOSSLESS:
        # From the lowest bit: 14 bits of width - 1, 14 bits of height - 1, and a bit for alpha.
        (fields,) = struct.unpack_from("<I", data, 21)
        width, height = (fields & _SIDE_MASK) + 1, (fields >> 14 & _SIDE_MASK) + 1
        has_alpha = bool(fields >> 28 & 1)
    else:
        width, height = (side & _SIDE_MASK for side in struct.unpack_from("<HH", data, 26))
    return Header("WebP", width, height, is_whole, has_alpha=has_alpha, has_exif=has_exif)


def has_colour_content(data: memoryview, header: Header) -> bool:
    """Return True if the file must have several colours, judging by the length of its pixel data.

    An image of one colour compresses to fewer bytes than the limits below, whatever its alpha.
    """
    position = 12
    for _ in range(_MAX_CHUNKS):
        if position + 8 > len(data):
            break
        kind, length = struct.unpack_from("<4sI", data, position)
        if kind == _LOSSY:
            # This chunk holds no alpha. libwebp needs under a byte for a 16x16 block of one colour.
            blocks = (header.width + 15) // 16 * ((header.height + 15) // 16)
            return length > 100 + 1.25 * blocks
        if kind == _LOSSLESS:
            # This chunk holds the alpha too, which needs at most a byte for each pixel.
            return length > 500 + 1.05 * header.width * header.height
        position += 8 + length + length % 2
    return False
