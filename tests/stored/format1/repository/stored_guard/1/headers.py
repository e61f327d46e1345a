"""Judging an upload from its header and length, without decoding it. Standard library only."""

import struct
from collections.abc import Callable

_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_CHANNELS = 256, 257, 277
_TIFF_EXTENTS = ((273, 279), (324, 325))


class Refused(Exception):
    """The upload is bad."""


class Unsupported(Refused):
    """The upload may be a good image, but the server's decoder would fail on it or misread it."""


def check_length(length: int, max_bytes: int) -> None:
    if not length:
        raise Refused("it is empty")
    if length > max_bytes:
        raise Refused(
            f"it has {length / 1e6:.4g} MB, over the limit of {max_bytes / 1e6:g} MB; "
            "shrink it or raise limits.megabytes"
        )


def check_area(width: int, height: int, max_pixels: int) -> None:
    if not width or not height:
        raise Refused("it has no pixels")
    if width * height > max_pixels:
        raise Refused(
            f"it is {width}x{height}, over the limit of {max_pixels / 1e6:g} megapixels; "
            "shrink it or raise limits.megapixels"
        )


def screen(data: bytes, max_pixels: int, max_bytes: int, upright: bool) -> str:
    """The format of a file that the server can be trusted with."""
    check_length(len(data), max_bytes)
    name, read = _reader(data)
    try:
        width, height, whole = read(data)
    except (struct.error, IndexError):
        raise Refused(f"it is a truncated {name}; upload it again") from None
    check_area(width, height, max_pixels)
    if not whole:
        raise Refused(f"it is a truncated {name}; upload it again")
    if upright and name == "WebP" and data[12:16] == b"VP8X" and data[20] & 8:
        raise Unsupported("it is a WebP with EXIF data, which the decoder mishandles; convert it")
    return name


def _reader(data: bytes) -> tuple[str, Callable[[bytes], tuple[int, int, bool]]]:
    if data.startswith(b"\xff\xd8"):
        return "JPEG", _jpeg
    if data.startswith(b"\x89PNG"):
        return "PNG", _png
    if data.startswith(b"BM") and data[15:18] == bytes(3):
        return "BMP", _bmp
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "WebP", _webp
    if data.startswith((b"II*\0", b"MM\0*")):
        return "TIFF", _tiff
    head = data[:256].rstrip(b"\0").removeprefix(b"\xef\xbb\xbf").strip()
    if head.lower().startswith((b"<!doctype html", b"<html", b"<head", b"<body")):
        raise Refused("it is an HTML page, not an image; check the address that it came from")
    if not data.strip(b"\0"):
        raise Refused("it is empty")
    kind = "not an image in a known format"
    if data.startswith(b"GIF8"):
        kind = "a GIF"
    elif data[4:8] == b"ftyp":
        kind = "an AVIF, HEIC or video file"
    elif all(byte >= 32 or byte in b"\t\r\n" for byte in head):
        kind = "text, not an image"
    raise Unsupported(f"it is {kind}; send a JPEG, PNG, BMP, WebP or TIFF")


def _jpeg(data: bytes) -> tuple[int, int, bool]:
    width = height = 0
    at = 2
    while True:
        # Decoders skip stray bytes between segments.
        at = data.find(b"\xff", at)
        if at < 0:
            raise IndexError
        marker = data[at + 1]
        if marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD8:
            at += 1
            continue
        if marker == 0xDA:
            # From here on, since an embedded thumbnail has an end marker of its own.
            return width, height, data.rfind(b"\xff\xd9", at) >= 0
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]


def _png(data: bytes) -> tuple[int, int, bool]:
    width, height = struct.unpack_from(">II", data, 16)
    return width, height, data.rfind(b"\0\0\0\0IEND\xaeB`\x82") >= 0


def _bmp(data: bytes) -> tuple[int, int, bool]:
    start, header_length = struct.unpack_from("<II", data, 10)
    if header_length == 12:
        width, height, _, bits = struct.unpack_from("<HHHH", data, 18)
        compression = length = 0
    else:
        width, height, _, bits, compression, length = struct.unpack_from("<iiHHII", data, 18)
    if compression in (0, 3):
        length = (abs(width) * bits + 31) // 32 * 4 * abs(height)
    return abs(width), abs(height), start + length <= len(data)


def _webp(data: bytes) -> tuple[int, int, bool]:
    whole = 8 + struct.unpack_from("<I", data, 4)[0] <= len(data)
    if data[12:16] == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    elif data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return width, height, whole


def _tiff(data: bytes) -> tuple[int, int, bool]:
    order = "<" if data.startswith(b"II") else ">"
    (directory,) = struct.unpack_from(order + "I", data, 4)
    wanted = {_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_CHANNELS, *_TIFF_EXTENTS[0], *_TIFF_EXTENTS[1]}
    tags = {}
    for entry in range(struct.unpack_from(order + "H", data, directory)[0]):
        at = directory + 2 + 12 * entry
        tag, kind, count, pointer = struct.unpack_from(order + "HHII", data, at)
        if tag in wanted and tag not in tags and count:
            layout = f"{order}{count}{'H' if kind == 3 else 'I'}"
            inline = struct.calcsize(layout) <= 4
            tags[tag] = struct.unpack_from(layout, data, at + 8 if inline else pointer)
    if _TIFF_WIDTH not in tags or _TIFF_HEIGHT not in tags:
        raise IndexError
    if tags.get(_TIFF_CHANNELS, (2,))[0] == 2:
        raise Unsupported("it is a kind of grey TIFF that the decoder misreads; convert it")
    whole = all(
        start + length <= len(data)
        for starts, lengths in _TIFF_EXTENTS
        for start, length in zip(tags.get(starts, ()), tags.get(lengths, ()), strict=False)
    )
    return tags[_TIFF_WIDTH][0], tags[_TIFF_HEIGHT][0], whole
