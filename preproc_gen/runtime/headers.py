"""Judging an upload from its header and length, without decoding it. Standard library only.

The SDK and the server share this file.
"""

import re
import struct
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from .refusals import Refused, Unsupported

ODD_SAMPLES = (
    "it holds floating-point, signed or 32-bit samples, whose range no header gives; scale it to "
    "unsigned 8 or 16 bits"
)

_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_FILL = re.compile(rb"\xff+")
_PNG_END, _PNG_PALETTE = b"\0\0\0\0IEND\xaeB`\x82", 3
_SEARCHED_AT_ONCE, _ZEROS = 1 << 16, bytes(64)
_MOST_JPEG_MARKERS = 20_000
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_BITS, _TIFF_CHANNELS, _TIFF_SAMPLE_FORMAT = 256, 257, 258, 277, 339
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_TIFF_EXTENTS = ((273, 279), (324, 325))
_TIFF_NUMBERS = {1: "B", 3: "H", 4: "I", 6: "B", 8: "H", 9: "I", 16: "Q"}
_MOST_TIFF_VALUES = 1_000_000


class Header(NamedTuple):
    kind: str
    width: int
    height: int
    is_whole: bool
    # Known only for a JPEG.
    has_exif: bool = False
    # Where a JPEG has XMP or the like before its EXIF block, which some decoders then miss.
    hiding_exif: tuple[int, ...] = ()
    # Whether it packs several samples into a byte, other than plain black and white.
    is_packed: bool = False


@dataclass(frozen=True)
class UploadLimits:
    """Its checks raise Refused."""

    max_pixels: int
    max_bytes: int
    # The longest side that a request may ask for.
    max_size: int
    upright: bool
    # 0 where the server has no such limit.
    max_output_pixels: int = 0
    max_batch_pixels: int = 0
    # What an image's short side grows to: with its long side in proportion, or left as it is.
    covered_side: int = 0
    spread_side: int = 0
    # Whether the server keeps more than 8 bits, and so reads a file as it is.
    deep: bool = False
    # Whether DALI decodes on a GPU, where it scales packed samples twice.
    gpu_decoder: bool = False

    def check_length(self, length: int) -> None:
        if not length:
            raise Refused("it is empty")
        if length > self.max_bytes:
            raise Refused(
                f"it has {length / 1e6:.4g} MB, over the limit of {self.max_bytes / 1e6:g} MB; "
                "shrink it or raise limits.megabytes"
            )

    def check_area(self, width: int, height: int, depth: int = 1) -> None:
        """`depth` counts frames or slices."""
        if not width * height * depth:
            raise Refused("it has no pixels")
        if width * height * depth > self.max_pixels:
            size = f"{width}x{height}" + (f"x{depth}" if depth > 1 else "")
            raise Refused(
                f"it is {size}, over the limit of {self.max_pixels / 1e6:g} megapixels; "
                "shrink it or raise limits.megapixels"
            )

    def enlarged_pixels(self, long: float, short: float, side: float) -> float:
        """Plain arithmetic, so that a graph can apply it to its nodes."""
        return long / short * side * side if self.covered_side else (short < side) * long * side

    def output_refusal(self) -> str:
        return (
            "it is so thin that it would be enlarged to over the limit of "
            f"{self.max_output_pixels / 1e6:g} megapixels; crop it, or raise "
            "limits.output_megapixels"
        )

    def check_output(self, width: int, height: int, requested_side: int | None = None) -> None:
        side = self.covered_side or self.spread_side
        long, short = max(width, height), min(width, height)
        if (
            side
            and self.enlarged_pixels(long, short, requested_side or side) > self.max_output_pixels
        ):
            raise Refused(self.output_refusal())

    def check_size(self, least: int, most: int) -> None:
        """The sides that a request asks for."""
        if not 1 <= least <= most <= self.max_size:
            raise Refused(f"the requested size must be from 1 to {self.max_size} on each side")

    def check_batch(self, pixels: int) -> None:
        if pixels > self.max_batch_pixels:
            raise Refused(
                "the images of one batch are together over the limit of "
                f"{self.max_batch_pixels / 1e6:g} megapixels; send fewer at once, or raise "
                "limits.batch_megapixels"
            )

    def screen(self, file: bytes | memoryview) -> Header:
        """The header of a file that the server's decoder can be trusted with. Nothing is copied."""
        data = memoryview(file)
        self.check_length(len(data))
        kind, read = _reader(data)
        read = partial(_tiff, deep=self.deep) if kind == "TIFF" else read
        try:
            header = read(data)
        except (struct.error, IndexError):
            raise Refused(f"it is a truncated {kind}; upload it again") from None
        self.check_area(header.width, header.height)
        if not header.is_whole:
            raise Refused(f"it is a truncated {kind}; upload it again")
        if self.upright and kind == "WebP" and bytes(data[12:16]) == b"VP8X" and data[20] & 8:
            raise Unsupported(
                "it is a WebP with EXIF data, which the decoder mishandles; convert it"
            )
        if self.gpu_decoder and header.is_packed:
            raise Unsupported(
                f"it is a {kind} of fewer than 8 bits, which DALI would turn nearly white on a "
                "GPU; convert it"
            )
        return header


def _reader(data: memoryview) -> tuple[str, Callable[[memoryview], Header]]:
    start = bytes(data[:256])
    if start.startswith(b"\xff\xd8"):
        return "JPEG", _jpeg
    if start.startswith(b"\x89PNG"):
        return "PNG", _png
    if start.startswith(b"BM") and start[15:18] == bytes(3):
        return "BMP", _bmp
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return "WebP", _webp
    if start.startswith((b"II*\0", b"MM\0*")):
        return "TIFF", _tiff
    raise _unreadable(data)


def _unreadable(data: memoryview) -> Refused:
    start = bytes(data[:256])
    head = start.rstrip(b"\0").removeprefix(b"\xef\xbb\xbf").strip()
    if head.lower().startswith((b"<!doctype html", b"<html", b"<head", b"<body")):
        return Refused("it is an HTML page, not an image; check the address that it came from")
    if not re.search(rb"[^\0]", data):
        return Refused("it is empty")
    kind = "not an image in a known format"
    if start.startswith(b"GIF8"):
        kind = "a GIF"
    elif start[4:8] == b"ftyp":
        kind = "an AVIF, HEIC or video file"
    elif all(byte >= 32 or byte in b"\t\r\n" for byte in head):
        kind = "text, not an image"
    return Unsupported(f"it is {kind}; send a JPEG, PNG, BMP, WebP or TIFF")


def _has_end(data: memoryview, marker: bytes, start: int) -> bool:
    """Whether the marker comes after `start`. It is looked for first where it usually is."""
    end = len(data)
    if not data[-1]:
        # In a batch, zeros bring each file to the longest one's length.
        places = range(start, end, len(_ZEROS))
        blank = bisect_left(places, True, key=lambda at: _ZEROS.startswith(data[at : at + 64]))
        end = start + blank * len(_ZEROS)
    if marker in bytes(data[max(end - 2 * len(_ZEROS), start) : end]):
        return True
    return any(
        marker in bytes(data[at : at + _SEARCHED_AT_ONCE + len(marker)])
        for at in reversed(range(start, len(data), _SEARCHED_AT_ONCE))
    )


def _jpeg(data: memoryview) -> Header:
    width = height = 0
    has_exif, before_exif = False, list[int]()
    at = 2
    for _ in range(_MOST_JPEG_MARKERS):
        # Decoders skip stray bytes between segments, and any number of 0xFF before a marker.
        fill = _JPEG_FILL.search(data, at)
        if fill is None:
            raise IndexError
        at = fill.end() - 1
        marker = data[at + 1]
        if marker in (0x00, 0x01) or 0xD0 <= marker <= 0xD8:
            at += 1
            continue
        if marker == 0xDA:
            # From here on, since an embedded thumbnail has an end marker of its own.
            is_whole = _has_end(data, b"\xff\xd9", at)
            hiding = tuple(before_exif) if has_exif else ()
            return Header("JPEG", width, height, is_whole, has_exif, hiding)
        if marker == 0xE1 and bytes(data[at + 4 : at + 8]) == b"Exif":
            has_exif = True
        elif marker == 0xE1 and not has_exif:
            before_exif.append(at)
        elif marker in _JPEG_FRAMES:
            bits, height, width = struct.unpack_from(">BHH", data, at + 4)
            if bits != 8:
                raise Refused(f"it is a JPEG of {bits} bits, and only 8 are read; save it as a PNG")
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    raise Refused("it is a corrupt JPEG, with thousands of markers before its pixels")


def _png(data: memoryview) -> Header:
    width, height, bits, colours = struct.unpack_from(">IIBB", data, 16)
    is_packed = bits in (2, 4) or (bits, colours) == (1, _PNG_PALETTE)
    return Header("PNG", width, height, _has_end(data, _PNG_END, 0), is_packed=is_packed)


def _bmp(data: memoryview) -> Header:
    start, header_length = struct.unpack_from("<II", data, 10)
    if header_length == 12:
        width, height, _, bits = struct.unpack_from("<HHHH", data, 18)
        compression = length = 0
    else:
        width, height, _, bits, compression, length = struct.unpack_from("<iiHHII", data, 18)
    if compression in (0, 3):
        length = (abs(width) * bits + 31) // 32 * 4 * abs(height)
    return Header("BMP", abs(width), abs(height), start + length <= len(data))


def _webp(data: memoryview) -> Header:
    whole = 8 + struct.unpack_from("<I", data, 4)[0] <= len(data)
    if bytes(data[12:16]) == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    elif bytes(data[12:16]) == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return Header("WebP", width, height, whole)


def _tiff(data: memoryview, deep: bool = False) -> Header:
    order = "<" if bytes(data[:2]) == b"II" else ">"
    (directory,) = struct.unpack_from(order + "I", data, 4)
    wanted = {_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_BITS, _TIFF_CHANNELS, _TIFF_SAMPLE_FORMAT}
    wanted.update([_TIFF_PHOTOMETRIC], *_TIFF_EXTENTS)
    tags = {}
    for entry in range(struct.unpack_from(order + "H", data, directory)[0]):
        at = directory + 2 + 12 * entry
        tag, kind, count, pointer = struct.unpack_from(order + "HHII", data, at)
        if tag in wanted and tag not in tags and count:
            if kind not in _TIFF_NUMBERS or count > _MOST_TIFF_VALUES:
                raise Refused(f"it is a corrupt TIFF, whose tag {tag} has the wrong type or length")
            layout = f"{order}{count}{_TIFF_NUMBERS[kind]}"
            inline = struct.calcsize(layout) <= 4
            tags[tag] = struct.unpack_from(layout, data, at + 8 if inline else pointer)
    if _TIFF_WIDTH not in tags or _TIFF_HEIGHT not in tags:
        raise IndexError
    if tags.get(_TIFF_SAMPLE_FORMAT, (1,))[0] in (2, 3) or tags.get(_TIFF_BITS, (1,))[0] > 16:
        raise Refused(ODD_SAMPLES)
    if tags.get(_TIFF_PHOTOMETRIC) == (_WHITE_IS_ZERO,) and tags.get(_TIFF_BITS, (1,))[0] > 8:
        raise Unsupported(
            "it is a deep TIFF in which 0 is white, and the decoder would give its negative; "
            "convert it"
        )
    if tags.get(_TIFF_CHANNELS, (1 if deep else 2,))[0] == 2:
        raise Unsupported("it is a kind of grey TIFF that the decoder misreads; convert it")
    whole = all(
        start + length <= len(data)
        for starts, lengths in _TIFF_EXTENTS
        for start, length in zip(tags.get(starts, ()), tags.get(lengths, ()), strict=False)
    )
    is_packed = tags.get(_TIFF_BITS, (1,))[0] in (2, 4)
    return Header("TIFF", tags[_TIFF_WIDTH][0], tags[_TIFF_HEIGHT][0], whole, is_packed=is_packed)
