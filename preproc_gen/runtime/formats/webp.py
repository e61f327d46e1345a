"""This module reads what a WebP's chunks say about it."""

import struct

from .header import Header

_EXTENDED, _LOSSLESS, _LOSSY = b"VP8X", b"VP8L", b"VP8 "
_ALPHA_FLAG, _EXIF_FLAG = 0x10, 0x08
_MAX_CHUNKS = 16


def read_header(data: memoryview) -> Header:
    """Return the header of a WebP. A file that ends inside it raises IndexError or struct.error."""
    is_whole = 8 + struct.unpack_from("<I", data, 4)[0] <= len(data)
    first_chunk, has_alpha, has_exif = bytes(data[12:16]), False, False
    if first_chunk == _EXTENDED:
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        has_alpha, has_exif = bool(data[20] & _ALPHA_FLAG), bool(data[20] & _EXIF_FLAG)
    elif first_chunk == _LOSSLESS:
        (fields,) = struct.unpack_from("<I", data, 21)
        width, height = (fields & 0x3FFF) + 1, (fields >> 14 & 0x3FFF) + 1
        has_alpha = bool(fields >> 28 & 1)
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return Header("WebP", width, height, is_whole, has_alpha=has_alpha, has_exif=has_exif)


def has_colour_content(data: memoryview, header: Header) -> bool:
    """Return True if the pixel data is too long for an image of one colour, whatever its alpha."""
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
