"""This module reads a BMP's header, and the pixels of one that has an alpha channel."""

import struct

import numpy as np

from ..refusals import Unsupported
from .header import Header, corrupt

_OS2_HEADER_BYTES, _HEADER_BYTES_WITH_ALPHA = 12, 56
_UNCOMPRESSED, _BIT_MASKS = 0, 3
# The file has four masks at this offset, which say where a pixel's red, green, blue and alpha are.
_MASKS_OFFSET = 54
# For each mask that selects one whole byte of a pixel, the index of that byte.
_BYTE_OF_MASK = {0xFF << 8 * index: index for index in range(4)}


def read_header(data: memoryview) -> Header:
    """Return the header of a BMP. A file that ends inside it raises struct.error."""
    start, header_bytes = struct.unpack_from("<II", data, 10)
    if header_bytes == _OS2_HEADER_BYTES:
        width, height, _, bits = struct.unpack_from("<HHHH", data, 18)
        compression = length = 0
    else:
        width, height, _, bits, compression, length = struct.unpack_from("<iiHHII", data, 18)
    if bits not in (1, 4, 8, 16, 24, 32):
        raise corrupt("BMP", f"its header gives {bits} bits for a pixel")
    if compression in (_UNCOMPRESSED, _BIT_MASKS):
        # Each row is padded to a multiple of four bytes.
        row_bytes = (abs(width) * bits + 31) // 32 * 4
        length = row_bytes * abs(height)
    has_alpha = (
        (bits, compression) == (32, _BIT_MASKS)
        and header_bytes >= _HEADER_BYTES_WITH_ALPHA
        and struct.unpack_from("<4I", data, _MASKS_OFFSET)[3] != 0
    )
    is_whole = start + length <= len(data)
    return Header("BMP", abs(width), abs(height), is_whole, has_alpha=has_alpha)


def read_rgba(data: memoryview) -> np.ndarray:
    """Return the RGBA samples of a BMP. Its header must have both `is_whole` and `has_alpha`."""
    start, _, width, height = struct.unpack_from("<IIii", data, 10)
    masks = struct.unpack_from("<4I", data, _MASKS_OFFSET)
    if not all(mask in _BYTE_OF_MASK for mask in masks):
        raise Unsupported("it is a BMP whose channels do not have 8 bits each; save it as a PNG")
    shape = (abs(height), abs(width), 4)
    stored = np.frombuffer(data, np.uint8, shape[0] * shape[1] * 4, start).reshape(shape)
    # A positive height means that the bottom row is stored first.
    upright = stored[::-1] if height > 0 else stored
    return upright[..., [_BYTE_OF_MASK[mask] for mask in masks]]
