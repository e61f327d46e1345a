"""This module reads a JPEG's header, and checks whether libjpeg is certain to accept the file."""

import re
import struct
from dataclasses import dataclass, field

from ..refusals import Refused
from .header import Header, corrupt, has_end_marker

# A JPEG is a series of segments. Each starts with 0xFF and one of these marker bytes.
_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_HUFFMAN_TABLES, _QUANTIZATION_TABLES, _RESTART_INTERVAL = 0xC4, 0xDB, 0xDD
_START_OF_SCAN, _END_OF_IMAGE, _APP1, COMMENT = 0xDA, 0xD9, 0xE1, 0xFE
# The markers of every kind of frame header, which holds the image's size.
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# The markers that stand alone, with no length and no body after them.
_WITHOUT_LENGTH = {0x00, 0x01, *range(0xD0, 0xD9)}
_METADATA = {*range(0xE0, 0xF0), COMMENT}

_MARKER_PREFIX = re.compile(rb"\xff+")
# Inside compressed data, 0xFF is followed only by a zero, a restart marker or another 0xFF.
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_MAX_MARKERS = 20_000
_MAX_SCANS = 100
# libjpeg refuses a longer side.
_MAX_SIDE = 65_500
# The index of the last of the 64 coefficients in a block of 8x8 pixels.
_LAST_COEFFICIENT = 63
# A Huffman table's id is its number, from 0 to 3, plus this flag for an AC table.
_AC_FLAG = 0x10
_STANDARD_HUFFMAN_TABLES = {0x00, 0x01, 0x10, 0x11}
# The share of all 16-bit codes that one Huffman code of each length, from 1 to 16, takes up.
_CODE_SPACE = [1 << shift for shift in reversed(range(16))]
# The sampling factors of brightness and of both colour components, as 0xHV.
_USUAL_SAMPLING = {
    (0x11, 0x11, 0x11),
    (0x21, 0x11, 0x11),
    (0x12, 0x11, 0x11),
    (0x22, 0x11, 0x11),
    (0x41, 0x11, 0x11),
    # FFmpeg writes 4:4:4 and 4:2:2 like this.
    (0x12, 0x12, 0x12),
    (0x22, 0x12, 0x12),
    # A grey image has only one component.
    (0x11,),
    (0x22,),
}


def read_header(data: memoryview) -> Header:
    """Return the header of a JPEG. A file that ends inside it raises IndexError or struct.error."""
    width = height = 0
    has_exif = False
    segments_before_exif: list[int] = []
    position = 2
    for _ in range(_MAX_MARKERS):
        # Decoders skip stray bytes between segments, and any number of 0xFF before a marker.
        prefix = _MARKER_PREFIX.search(data, position)
        if prefix is None:
            raise IndexError
        position = prefix.end() - 1
        marker = data[position + 1]
        if marker in _WITHOUT_LENGTH:
            position += 1
            continue
        if marker == _START_OF_SCAN:
            # The end marker is sought only from here on, because a thumbnail has one too.
            return Header(
                "JPEG",
                width,
                height,
                is_whole=has_end_marker(data, b"\xff\xd9", position),
                has_exif=has_exif,
                segments_before_exif=tuple(segments_before_exif) if has_exif else (),
            )
        if marker == _APP1 and bytes(data[position + 4 : position + 8]) == b"Exif":
            has_exif = True
        elif marker == _APP1 and not has_exif:
            segments_before_exif.append(position)
        elif marker in _FRAMES:
            bits, height, width = struct.unpack_from(">BHH", data, position + 4)
            if bits != 8:
                raise Refused(
                    f"it is a JPEG of {bits} bits, and only 8-bit JPEGs are read; save it as a PNG"
                )
        (length,) = struct.unpack_from(">H", data, position + 2)
        position += 2 + length
    raise corrupt("JPEG", f"it has over {_MAX_MARKERS} markers before its pixels")


def is_certain_to_decode(data: memoryview) -> bool:
    """Return whether the file has nothing that libjpeg treats as fatal.

    libjpeg fails on bad tables and bad frame or scan headers, but only warns about bad compressed
    data. A baseline JPEG has all of its headers in front of its one scan, so the check reads a few
    hundred bytes. A progressive JPEG has headers between its scans, so the check searches it all.
    False does not mean that the file is bad: it may only be unusual.
    """
    segments, position = _Segments(), 2
    try:
        while data[position] == 0xFF and segments.scans <= _MAX_SCANS:
            marker = data[position + 1]
            if marker == _END_OF_IMAGE:
                return segments.scans > 0
            (length,) = struct.unpack_from(">H", data, position + 2)
            end = position + 2 + length
            if length < 2 or not segments.accept(marker, data[position + 4 : end]):
                return False
            position = end
            if marker == _START_OF_SCAN:
                if not segments.is_progressive:
                    return True
                next_marker = _END_OF_SCAN.search(data, end)
                position = next_marker.start() if next_marker else len(data)
    except (IndexError, struct.error):
        return False
    return False


@dataclass
class _Segments:
    """Holds what a JPEG's segments have defined so far, and checks each new one against it."""

    is_progressive: bool = False
    scans: int = 0
    # The quantization table of each component, by the component's id.
    components: dict[int, int] = field(default_factory=dict)
    quantization_tables: set[int] = field(default_factory=set)
    # The ids of the Huffman tables: 0x0N for DC table N, or 0x1N for AC table N.
    huffman_tables: set[int] = field(default_factory=set)

    def accept(self, marker: int, body: memoryview) -> bool:
        """Record a segment, and return whether it is both valid and usual."""
        if marker == _HUFFMAN_TABLES:
            return self._accept_huffman_tables(body)
        if marker == _QUANTIZATION_TABLES:
            return self._accept_quantization_tables(body)
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            self.is_progressive = marker == _PROGRESSIVE
            return not self.components and self._accept_frame(body)
        if marker == _START_OF_SCAN:
            self.scans += 1
            return self._accept_scan(body)
        if marker == _RESTART_INTERVAL:
            return len(body) == 2
        return marker in _METADATA

    def _accept_quantization_tables(self, body: memoryview) -> bool:
        position = 0
        while position < len(body):
            is_16_bit, number = divmod(body[position], 16)
            if is_16_bit > 1 or number > 3:
                return False
            self.quantization_tables.add(number)
            value_bytes = 2 if is_16_bit else 1
            position += 1 + 64 * value_bytes
        return position == len(body)

    def _accept_huffman_tables(self, body: memoryview) -> bool:
        position = 0
        while position < len(body):
            # A table is its id, the number of codes of each of 16 lengths, and then its symbols.
            table_id, first_symbol = body[position], position + 17
            codes_by_length = bytes(body[position + 1 : first_symbol])
            count = sum(codes_by_length)
            symbols = body[first_symbol : first_symbol + count]
            is_valid_id = (table_id & ~_AC_FLAG) <= 3
            is_overfull = sum(map(int.__mul__, codes_by_length, _CODE_SPACE)) >= 1 << 16
            if not is_valid_id or not 0 < count <= 256 or is_overfull:
                return False
            # A DC table's symbols are numbers of bits, which cannot be over 15.
            if table_id < _AC_FLAG and max(symbols, default=0) > 15:
                return False
            self.huffman_tables.add(table_id)
            position = first_symbol + count
        return position == len(body)

    def _accept_frame(self, body: memoryview) -> bool:
        _, height, width, count = struct.unpack_from(">BHHB", body)
        if len(body) != 6 + 3 * count or max(height, width) > _MAX_SIDE:
            return False
        # Each component has three bytes: its id, its sampling factors and its quantization table.
        ids, sampling, tables = body[6::3], body[7::3], body[8::3]
        self.components = dict(zip(ids, tables, strict=True))
        return tuple(sampling) in _USUAL_SAMPLING and len(self.components) == count

    def _accept_scan(self, body: memoryview) -> bool:
        count = body[0]
        if count == 0 or len(body) != 4 + 2 * count:
            return False
        # Each component has two bytes: its id, and a pair of 4-bit numbers of a DC and an AC table.
        components, table_pairs = list(body[1:-3:2]), body[2:-3:2]
        in_frame_order = [component for component in self.components if component in components]
        if components != in_frame_order:
            return False
        if not self.quantization_tables.issuperset(self.components.values()):
            return False
        dc_tables = {pair >> 4 for pair in table_pairs}
        ac_tables = {_AC_FLAG | (pair & 0x0F) for pair in table_pairs}
        # The scan holds each block's coefficients from `first` to `last`. Coefficient 0 is the DC.
        first, last, approximation = body[-3:]
        if not self.is_progressive:
            # A webcam leaves its Huffman tables out, and libjpeg then uses the standard ones.
            defined_tables = self.huffman_tables or _STANDARD_HUFFMAN_TABLES
            has_all_coefficients = (first, last) == (0, _LAST_COEFFICIENT)
            is_only_scan = count == len(self.components) and has_all_coefficients
            return is_only_scan and defined_tables >= dc_tables | ac_tables
        # A progressive scan is either the first of its coefficients, or adds exactly one bit.
        previous_bit, bit = divmod(approximation, 16)
        if bit > 13 or previous_bit not in (0, bit + 1):
            return False
        if first == 0:
            # A scan that adds a bit to the DC coefficients uses no table.
            return last == 0 and (previous_bit > 0 or self.huffman_tables >= dc_tables)
        is_valid_range = first <= last <= _LAST_COEFFICIENT
        return is_valid_range and count == 1 and self.huffman_tables >= ac_tables
