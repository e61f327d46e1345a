"""This module decompresses a TIFF's strips and tiles with only the standard library."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..refusals import Unsupported
from .header import corrupt

# The values of a TIFF's compression tag.
UNCOMPRESSED, LZW, _PACKBITS, _LZMA, _ZSTD = 1, 5, 32773, 34925, 50000
DEFLATE = (8, 32946)
# These methods work on any bytes, whatever kind of samples the bytes hold.
LOSSLESS = (UNCOMPRESSED, LZW, *DEFLATE, _PACKBITS, _LZMA, _ZSTD)

_LZW_CLEAR, _LZW_END = 256, 257
# LZW's table gains one entry with each code, and the codes widen as it grows. So these arrays can
# give the width in bits of each code after a clear code, and the bit at which that code ends.
_LZW_WIDTHS = np.repeat([9, 10, 11, 12], [254, 512, 1024, 3072])
_LZW_ENDS = np.cumsum(_LZW_WIDTHS)
_LZW_FIRST_ENTRIES = [bytes([byte]) for byte in range(256)] + [b"", b""]


class Segment(NamedTuple):
    """Holds one compressed strip or tile."""

    compression: int
    data: bytes
    row_bytes: int
    # The rows that lie inside the image, and the rows of a full strip or tile.
    rows: int
    full_rows: int

    @property
    def length(self) -> int:
        """Return the bytes that the rows inside the image take up when decompressed."""
        return self.rows * self.row_bytes


def decompress(segment: Segment) -> bytes:
    """Return a segment's bytes, which are fewer than its `length` if its data ends early."""
    if segment.compression == UNCOMPRESSED:
        return segment.data
    if segment.compression in DEFLATE:
        return _inflate(segment.data, segment.full_rows * segment.row_bytes)
    if segment.compression == LZW:
        return _decompress_lzw(segment.data, segment.length)
    if segment.compression == _PACKBITS:
        return _decompress_packbits(segment.data, segment.length)
    raise Unsupported(
        "it is a TIFF that must be converted, and this server cannot do that for LZMA or "
        "Zstandard compression; save it as a PNG, or send it with the SDK"
    )


def is_complete(segment: Segment) -> bool:
    """Return False if a segment's data ends early. Data that this module cannot read passes."""
    # Before TIFF 6, LZW had another bit order. Such data starts with a zero, and is not checked.
    if segment.compression == LZW and segment.data[0] != 0:
        totals = accumulate(map(_expanded_length, _lzw_runs(segment.data)))
        return any(total >= segment.length for total in totals)
    if segment.compression in (_PACKBITS, *DEFLATE):
        return len(decompress(segment)) >= segment.length
    return True


def _inflate(data: bytes, capacity: int) -> bytes:
    """Decompress a zlib stream of up to `capacity` bytes, and refuse one that is damaged."""
    stream = zlib.decompressobj()
    # With room for one byte more, zlib reaches the stream's end and checks its checksum.
    with suppress(zlib.error):
        output = stream.decompress(data, capacity + 1)
        if stream.eof:
            return output
    raise corrupt("TIFF", "its compressed data is damaged")


def _decompress_packbits(data: bytes, length: int) -> bytes:
    output, position = bytearray(), 0
    while position < len(data) and len(output) < length:
        control, position = data[position], position + 1
        # A low control byte is followed by literal bytes, and a high one by a byte to repeat.
        if control < 128:
            output += data[position : position + control + 1]
            position += control + 1
        elif control > 128:
            output += data[position : position + 1] * (257 - control)
            position += 1
    return bytes(output)


def _decompress_lzw(data: bytes, length: int) -> bytes:
    output = bytearray()
    for codes in _lzw_runs(data):
        output += _expand_lzw_codes(codes.tolist())
        if len(output) >= length:
            break
    return bytes(output)


def _lzw_runs(data: bytes) -> Iterator[np.ndarray]:
    """Yield the codes between each clear code and the next, and refuse any that is undefined."""
    padded, first_bit = np.frombuffer(data + bytes(2), np.uint8), 0
    while True:
        # Extract at once as many codes as a run can have. Those after the run's end are ignored.
        count = int(np.searchsorted(_LZW_ENDS, 8 * len(data) - first_bit, "right"))
        widths = _LZW_WIDTHS[:count]
        starts = first_bit + _LZW_ENDS[:count] - widths
        # A code lies within three bytes, with its highest bit first.
        high, middle, low = (padded[(starts >> 3) + step].astype(np.int64) for step in range(3))
        window = high << 16 | middle << 8 | low
        codes = (window >> (24 - (starts & 7) - widths)) & ((1 << widths) - 1)
        stops = np.flatnonzero((codes == _LZW_CLEAR) | (codes == _LZW_END))
        stop = int(stops[0]) if len(stops) else count
        # A code can name only an entry that the table has by then, or is just about to get.
        if np.any(codes[:stop] > _LZW_END + np.arange(stop)):
            raise corrupt("TIFF", "its compressed data is damaged")
        if stop:
            yield codes[:stop]
        # Only the first code of the data may clear a table that is still empty.
        clears_empty_table = stop == 0 and first_bit > 0
        if stop == count or codes[stop] == _LZW_END or clears_empty_table:
            return
        first_bit += int(_LZW_ENDS[stop])


def _expanded_length(codes: np.ndarray) -> int:
    """Return how many bytes a run of codes stands for, without building those bytes.

    The code 258 + N stands for one byte more than the code at position N of the run. So it links
    to that position, and its length is the length of its chain of links. A code for a single byte
    links to an extra position, `end`. Each round follows the links twice as far as the last one.
    """
    end = len(codes)
    links = np.append(np.where(codes > _LZW_END, codes - _LZW_END - 1, end), end)
    lengths = np.append(np.ones(end, np.int64), 0)
    while links.min() < end:
        lengths, links = lengths + lengths[links], links[links]
    return int(lengths.sum())


def _expand_lzw_codes(codes: list[int]) -> bytes:
    """Return the bytes that the codes between two clear codes stand for."""
    table = _LZW_FIRST_ENTRIES.copy()
    previous = table[codes[0]]
    parts = [previous]
    for code in codes[1:]:
        # A code may name the very entry that it is about to add.
        entry = previous + previous[:1] if code == len(table) else table[code]
        table.append(previous + entry[:1])
        parts.append(entry)
        previous = entry
    return b"".join(parts)
