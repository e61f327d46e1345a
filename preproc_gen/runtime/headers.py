"""This module checks an upload against a pipeline's limits, from its header and length alone.

The SDK and the server share this file.
"""

import codecs
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass

from .formats import bmp, jpeg, png, tiff, webp
from .formats.flatten import Alpha
from .formats.header import Header
from .refusals import Refused, Unsupported

__all__ = ["Header", "UploadLimits"]


@dataclass(frozen=True)
class UploadLimits:
    """Holds what a pipeline accepts and how it decodes. Each check raises `Refused`.

    The ensemble's contract stores these fields under their names, so the names must not change.
    """

    max_pixels: int
    max_bytes: int
    # The longest side that a request may ask for.
    max_size: int
    # Whether EXIF orientation is applied.
    upright: bool
    # These two are 0 where the server has no such limit.
    max_output_pixels: int = 0
    max_batch_pixels: int = 0
    # A resize that enlarges the short side can make a thin image huge. These two give the length
    # to which the short side grows, or 0 for any other resize. With `covered_side` the long side
    # grows in proportion. With `spread_side` the long side keeps its length.
    covered_side: int = 0
    spread_side: int = 0
    # Whether the pipeline keeps all 16 bits of a file.
    deep: bool = False
    # Whether DALI decodes the files, and whether it does that on a GPU.
    dali_decoder: bool = False
    gpu_decoder: bool = False
    # The spec's decode.alpha, decode.bits and pad.to_square.
    alpha: Alpha = None
    bits: int | None = None
    pads_to_square: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.alpha, list):
            # JSON turns a colour into a list, and the limits must still compare equal.
            object.__setattr__(self, "alpha", tuple(self.alpha))

    def screen(self, file: bytes | memoryview) -> Header:
        """Return the header of a file that is whole and within the limits. Nothing is copied."""
        data = memoryview(file)
        self.check_length(len(data))
        kind, read_header = _identify(data)
        try:
            header = read_header(data)
        except (struct.error, IndexError):
            raise Refused(f"it is a truncated {kind}; upload it again") from None
        self.check_area(header.width, header.height)
        if not header.is_whole:
            raise Refused(f"it is a truncated {kind}; upload it again")
        return header

    def bits_for(self, header: Header) -> int | None:
        """Return the value of `decode.bits` that applies to this file.

        The setting is only for a 16-bit file. Samples of 9 to 15 bits have been scaled up to 16
        by their reader, so for those the value is always 16.
        """
        return self.bits if header.bits == 16 else 16

    def is_misread_by_dali(self, header: Header) -> bool:
        """Return whether DALI would crash on this file, reject it or give wrong pixels."""
        # DALI 2.1.1 can crash on a WebP with an EXIF rotation, and on a GPU it scales packed
        # samples twice, which turns the image nearly white.
        return (
            header.is_unusual_tiff
            or (header.kind == "WebP" and header.has_exif and self.upright)
            or (header.is_packed and self.gpu_decoder)
        )

    def check_length(self, length: int) -> None:
        """Refuse a file that is empty or has too many bytes."""
        if not length:
            raise Refused("it is empty")
        if length > self.max_bytes:
            raise Refused(
                f"it has {length / 1e6:.4g} MB, over the limit of {self.max_bytes / 1e6:g} MB; "
                "shrink it or raise limits.megabytes"
            )

    def check_area(self, width: int, height: int, depth: int = 1) -> None:
        """Refuse an image that has no pixels or too many. `depth` counts frames or slices."""
        pixels = width * height * depth
        if not pixels:
            raise Refused("it has no pixels, because one of its sides is 0")
        if pixels > self.max_pixels:
            size = f"{width}x{height}x{depth}" if depth > 1 else f"{width}x{height}"
            raise Refused(
                f"it is {size}, over the limit of {self.max_pixels / 1e6:g} megapixels; "
                "shrink it or raise limits.megapixels"
            )

    def check_output(self, width: int, height: int, requested_side: int | None = None) -> None:
        """Refuse an image that is so thin that padding or resizing it would take much memory."""
        long, short = max(width, height), min(width, height)
        if self.pads_to_square and long * long > self.max_pixels:
            raise Refused(
                f"padded to a square it would be {long}x{long}, over the limit of "
                f"{self.max_pixels / 1e6:g} megapixels; shrink it or raise limits.megapixels"
            )
        side = self.covered_side or self.spread_side
        if not side:
            return
        if self.enlarged_pixels(long, short, requested_side or side) > self.max_output_pixels:
            raise Refused(self.output_refusal())

    def enlarged_pixels(self, long: float, short: float, side: float) -> float:
        """Return the pixels of an image whose short side has been enlarged to `side`.

        The result is 0 if `spread_side` would not enlarge the image. A DALI graph also calls this,
        with nodes as arguments. It cannot branch, so the last line multiplies by a condition.
        """
        if self.covered_side:
            return long / short * side * side
        return (short < side) * long * side

    def output_refusal(self) -> str:
        """Return the reason for refusing an image that would be enlarged too far."""
        return (
            "it is so thin that it would be enlarged to over the limit of "
            f"{self.max_output_pixels / 1e6:g} megapixels; crop it, or raise "
            "limits.output_megapixels"
        )

    def check_size(self, shortest: int, longest: int) -> None:
        """Refuse the output size that a request asks for, if it is out of range."""
        if not 1 <= shortest <= longest <= self.max_size:
            raise Refused(
                f"the requested size must be from 1 to {self.max_size} on each side, but its "
                f"sides are {shortest} and {longest}"
            )

    def check_batch(self, pixels: int) -> None:
        """Refuse a request whose files have too many pixels in total."""
        if pixels > self.max_batch_pixels:
            raise Refused(
                "the images of one batch are together over the limit of "
                f"{self.max_batch_pixels / 1e6:g} megapixels; send fewer at once, or raise "
                "limits.batch_megapixels"
            )


def _identify(data: memoryview) -> tuple[str, Callable[[memoryview], Header]]:
    """Return the name of a file's format and the function that reads its header."""
    start = bytes(data[:18])
    if start.startswith(b"\xff\xd8"):
        return "JPEG", jpeg.read_header
    if start.startswith(b"\x89PNG"):
        return "PNG", png.read_header
    # Text can start with "BM" too. In a BMP, these are the high bytes of a small header length.
    if start.startswith(b"BM") and start[15:18] == bytes(3):
        return "BMP", bmp.read_header
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return "WebP", webp.read_header
    if start.startswith(tiff.SIGNATURES):
        return "TIFF", tiff.read_header
    raise _unknown_format(data)


def _unknown_format(data: memoryview) -> Refused:
    """Return a refusal that says what the upload seems to be."""
    start = bytes(data[:256])
    text = start.rstrip(b"\0").removeprefix(codecs.BOM_UTF8).strip()
    if text.lower().startswith((b"<!doctype html", b"<html", b"<head", b"<body")):
        return Refused("it is an HTML page, not an image; check the address that it came from")
    if not re.search(rb"[^\0]", data):
        # In a batch, an empty file is a row that holds only the padding zeros.
        return Refused("it is empty")
    if start.startswith(b"GIF8"):
        kind = "a GIF"
    elif start[4:8] == b"ftyp":
        kind = "an AVIF, HEIC or video file"
    elif start[4:8] == b"jP  " or start.startswith(b"\xff\x4f\xff\x51"):
        kind = "a JPEG 2000 file"
    elif all(byte >= 32 or byte in b"\t\r\n" for byte in text):
        kind = "text, not an image"
    else:
        kind = "not an image in a known format"
    return Unsupported(f"it is {kind}; send a JPEG, PNG, BMP, WebP or TIFF")
