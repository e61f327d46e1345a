"""This module reads a JPEG's header, and checks whether libjpeg is certain to accept the file."""

import re
import struct
from dataclasses import dataclass, field

from ..refusals import Refused
from .header import Header, corrupt, has_end_marker

_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_HUFFMAN_TABLES, _QUANTIZATION_TABLES, _RESTART_INTERVAL = 0xC4, 0xDB, 0xDD
_START_OF_SCAN, _END_OF_IMAGE, _APP1, COMMENT = 0xDA, 0xD9, 0xE1, 0xFE
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_WITHOUT_LENGTH = {0x00, 0x01, *range(0xD0, 0xD9)}
_METADATA = {*range(0xE0, 0xF0), COMMENT}

_MARKER_PREFIX = re.compile(rb"\xff+")
# Inside compressed data, 0xFF is followed only by a zero, a restart marker or another 0xFF.
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_MAX_MARKERS = 20_000
_MAX_SCANS = 100
_MAX_SIDE = 65_500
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
}


def read_header(data: memoryview) -> Header:
    """Return the header of a JPEG. A file that ends inside it raises IndexError or struct.error."""
    width = height = 0
    has_exif, segments_before_exif = False, list[int]()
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
            # The search starts here, because an embedded thumbnail has an end marker too.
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
        position += 2 + struct.unpack_from(">H", data, position + 2)[0]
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
    # Each is 0x0N for DC table N, or 0x1N for AC table N.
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
            position += 129 if is_16_bit else 65
        return position == len(body)

    def _accept_huffman_tables(self, body: memoryview) -> bool:
        position = 0
        while position < len(body):
            table, codes_by_length = body[position], bytes(body[position + 1 : position + 17])
            count = sum(codes_by_length)
            symbols = body[position + 17 : position + 17 + count]
            is_overfull = sum(map(int.__mul__, codes_by_length, _CODE_SPACE)) >= 1 << 16
            if table & ~0x13 or not 0 < count <= 256 or is_overfull:
                return False
            if table < 0x10 and max(symbols, default=0) > 15:
                return False
            self.huffman_tables.add(table)
            position += 17 + count
        return position == len(body)

    def _accept_frame(self, body: memoryview) -> bool:
        _, height, width, count = struct.unpack_from(">BHHB", body)
        if len(body) != 6 + 3 * count or max(height, width) > _MAX_SIDE:
            return False
        self.components = dict(zip(body[6::3], body[8::3], strict=True))
        sampling = tuple(body[7::3])
        is_usual = sampling in _USUAL_SAMPLING or sampling in ((0x11,), (0x22,))
        return is_usual and len(self.components) == count

    def _accept_scan(self, body: memoryview) -> bool:
        count = body[0]
        if count == 0 or len(body) != 4 + 2 * count:
            return False
        components, table_pairs = list(body[1:-3:2]), body[2:-3:2]
        if components != [known for known in self.components if known in components]:
            return False
        if not self.quantization_tables.issuperset(self.components.values()):
            return False
        dc_tables = {pair >> 4 for pair in table_pairs}
        ac_tables = {0x10 | pair & 0x0F for pair in table_pairs}
        first, last, approximation = body[-3:]
        if not self.is_progressive:
            # A webcam leaves its Huffman tables out, and libjpeg then uses the standard ones.
            defined = self.huffman_tables or {0x00, 0x01, 0x10, 0x11}
            is_only_scan = count == len(self.components) and (first, last) == (0, 63)
            return is_only_scan and defined >= dc_tables | ac_tables
        previous_bit, bit = divmod(approximation, 16)
        if bit > 13 or previous_bit not in (0, bit + 1):
            return False
        if first == 0:
            return last == 0 and (previous_bit > 0 or self.huffman_tables >= dc_tables)
        return first <= last <= 63 and count == 1 and self.huffman_tables >= ac_tables
