"""This module checks, reads and writes PNG files with only zlib and numpy.

Its decoder is much slower than libpng, so it is used only where no other can do the job.

A PNG stores each byte as its *difference* from a prediction. The first byte of each row names the
row's *predictor*, which the PNG standard calls a filter. An interlaced file stores its pixels in
seven *passes*, and any other file in one. A *band* is a few rows that are decompressed together.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..refusals import Unsupported
from .flatten import FLAT_LEVELS
from .header import Header, corrupt, has_end_marker

_SIGNATURE, _END = b"\x89PNG\r\n\x1a\n", b"\0\0\0\0IEND\xaeB`\x82"
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
# The other colour types allow 8 and 16 bits.
_ALLOWED_BITS = {_GREY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}
# A palette has from 1 to 256 colours, of three bytes each.
_ALLOWED_PALETTE_BYTES = range(3, 3 * 256 + 1, 3)
# The predictors.
_NONE, _LEFT, _UP, _AVERAGE, _PAETH = range(5)
# The first row, first column, row step and column step of each pass of an interlaced file.
_INTERLACED_PASSES = (
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
)
# libpng ignores these chunks, or at worst warns about them.
_HARMLESS_CHUNKS = set(
    b"bKGD cHRM cICP gAMA hIST iCCP iDOT iTXt pHYs sBIT sPLT sRGB tEXt tIME tRNS zTXt".split()
)
_MAX_LIBPNG_SIDE = 1_000_000
_BAND_BYTES, _INFLATE_BYTES = 1 << 17, 1 << 16
# Undoing the predictors takes one step of a Python loop for each row or diagonal. An image that
# needs more steps than this is refused, because it would hold up other requests.
_MAX_STEPS = 50_000


class _Pass(NamedTuple):
    """Describes the pixels that one pass of a PNG holds."""

    # The rows and the columns of the image that the pass fills.
    place: tuple[slice, slice]
    height: int
    width: int


def read_header(data: memoryview) -> Header:
    """Return the header of a PNG. A file that ends inside it raises struct.error."""
    width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
    has_alpha = colour_type in (_GREY_ALPHA, _RGBA) or _has_transparency_chunk(data)
    return Header(
        "PNG",
        width,
        height,
        is_whole=has_end_marker(data, _END, 0),
        bits=bits,
        has_alpha=has_alpha,
        is_packed=bits in (2, 4) or (bits, colour_type) == (1, _PALETTE),
    )


def _has_transparency_chunk(data: memoryview) -> bool:
    """Return whether a tRNS chunk, which makes some colours transparent, precedes the pixels."""
    position = len(_SIGNATURE)
    while position + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"tRNS":
            return True
        if kind == b"IDAT" or not kind.isalpha():
            return False
        # Besides its body, a chunk has a length, a kind and a checksum, of four bytes each.
        position += 12 + length
    return False


def encode(samples: np.ndarray, compression: int = 0, exif: bytes | None = None) -> bytes:
    """Return a PNG of grey or RGB samples, of 8 or 16 bits. `compression` is zlib's level."""
    height, width, channels = samples.shape
    colour_type = _GREY if channels == 1 else _RGB
    big_endian = np.ascontiguousarray(samples, samples.dtype.newbyteorder(">"))
    # The zero in front of each row says that the row has no predictor.
    rows = np.pad(big_endian.reshape(height, -1).view(np.uint8), ((0, 0), (1, 0)))
    chunks = {b"IHDR": struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, colour_type)}
    if exif:
        chunks[b"eXIf"] = exif
    chunks |= {b"IDAT": zlib.compress(rows.data, compression), b"IEND": b""}
    parts = [_SIGNATURE]
    for kind, body in chunks.items():
        checksum = zlib.crc32(body, zlib.crc32(kind))
        parts += [struct.pack(">I4s", len(body), kind), body, struct.pack(">I", checksum)]
    return b"".join(parts)


class Png:
    """Reads one PNG. The constructor and the methods raise `Refused` if the file is corrupt."""

    def __init__(self, data: memoryview) -> None:
        self._chunks = list(_read_chunks(data))
        # The first chunk of each kind.
        self._first_chunks = dict(reversed(self._chunks))
        if self._chunks[0][0] != b"IHDR" or len(self._first_chunks[b"IHDR"]) != 13:
            raise corrupt("PNG", "it does not begin with its header")
        self._width, self._height, self._bits, self._colour_type, methods, self._interlace = (
            struct.unpack(">IIBBHB", self._first_chunks[b"IHDR"])
        )
        is_valid = (
            self._colour_type in _CHANNELS
            and self._bits in _ALLOWED_BITS.get(self._colour_type, (8, 16))
            and methods == 0
            and self._interlace in (0, 1)
        )
        if not is_valid:
            raise corrupt("PNG", "its header has values that the format does not allow")
        palette_bytes = len(self._first_chunks.get(b"PLTE", b""))
        if self._colour_type == _PALETTE and palette_bytes not in _ALLOWED_PALETTE_BYTES:
            raise corrupt("PNG", "its palette is missing or damaged")
        self._channels = _CHANNELS[self._colour_type]

    @property
    def exif(self) -> bytes:
        """Return the EXIF block, which is empty if the file has none."""
        return bytes(self._first_chunks.get(b"eXIf", b""))

    def is_certain_to_decode(self) -> bool:
        """Return True if libpng is certain to accept the file. Damaged pixels raise `Refused`."""
        # Decompressing the bands is what checks them.
        for _ in self._bands():
            pass
        kinds = [kind for kind, _ in self._chunks]
        pixel_chunks = [b"IDAT"] * kinds.count(b"IDAT")
        before_pixels = [b"IHDR", b"PLTE"] if self._colour_type == _PALETTE else [b"IHDR"]
        essential = [kind for kind in kinds if kind not in _HARMLESS_CHUNKS]
        start = kinds.index(b"IDAT")
        pixel_chunks_are_adjacent = kinds[start : start + len(pixel_chunks)] == pixel_chunks
        return (
            essential == [*before_pixels, *pixel_chunks, b"IEND"]
            and pixel_chunks_are_adjacent
            and max(self._width, self._height) <= _MAX_LIBPNG_SIDE
        )

    def has_colour_edge(self) -> bool:
        """Return True if the stored differences already show more than one colour.

        This stops at the first edge, so for most images it decompresses only the top rows.
        """
        if not self._has_simple_alpha_channel():
            return False
        for top, predictors, differences in self._bands_of_pixels():
            colours = differences[..., :-1]
            from_left = colours[:, 1:] - colours[:, :-1]
            # A row without a predictor stores the pixels themselves, and not their differences.
            steps = np.where(predictors[:, None, None] == _NONE, from_left, colours[:, 1:])
            if top == 0:
                # The first row is predicted from zeros, so its differences mean nothing.
                steps = steps[1:]
            # Bytes wrap around, so a small negative step is close to 256.
            if np.any((steps >= FLAT_LEVELS) & (steps <= 256 - FLAT_LEVELS)):
                return True
        return False

    def is_certainly_opaque(self) -> bool:
        """Return True if the stored differences are those of an alpha channel of all 255."""
        if not self._has_simple_alpha_channel():
            return False
        # Each table has a pair for each predictor: the difference that an opaque image stores in
        # its first column, and the one that it stores in the other columns.
        in_first_row = np.array([[255, 255], [255, 0], [255, 255], [255, 128], [255, 0]])
        in_other_rows = np.array([[255, 255], [255, 0], [0, 0], [128, 0], [0, 0]])
        for top, predictors, differences in self._bands_of_pixels():
            expected, alpha = in_other_rows[predictors].astype(np.uint8), differences[..., -1]
            if top == 0:
                expected[0] = in_first_row[predictors[0]]
            if np.any(alpha[:, 0] != expected[:, 0]) or np.any(alpha[:, 1:] != expected[:, 1:]):
                return False
        return True

    def read_first_row(self) -> np.ndarray:
        """Return the samples of the first stored row, which needs no other row to decode."""
        _, rows = next(self._bands())
        first_row = rows[:1].copy()
        if first_row[0, 0] == _PAETH:
            # With zeros above it, Paeth's predictor always picks the left pixel.
            first_row[0, 0] = _LEFT
        return self._to_samples(self._unpack(first_row, self._passes()[0].width))

    def read_samples(self) -> np.ndarray:
        """Return the samples of the whole image, without applying its EXIF orientation."""
        passes = self._passes()
        bands: list[list[np.ndarray]] = [[] for _ in passes]
        for index, rows in self._bands():
            bands[index].append(rows)
        shape = (self._height, self._width, self._channels)
        values = np.empty(shape, np.uint16 if self._bits == 16 else np.uint8)
        for (place, _, width), rows_of_pass in zip(passes, bands, strict=True):
            values[place] = self._unpack(np.concatenate(rows_of_pass), width)
        return self._to_samples(values)

    def _has_simple_alpha_channel(self) -> bool:
        """Return whether the file has an 8-bit alpha channel, and is not interlaced."""
        has_channel = self._colour_type in (_GREY_ALPHA, _RGBA)
        return has_channel and self._bits == 8 and not self._interlace

    def _passes(self) -> list[_Pass]:
        """Return each pass that is not empty."""
        patterns = _INTERLACED_PASSES if self._interlace else [(0, 0, 1, 1)]
        return [
            _Pass(
                place=(slice(top, None, row_step), slice(left, None, column_step)),
                height=len(range(top, self._height, row_step)),
                width=len(range(left, self._width, column_step)),
            )
            for top, left, row_step, column_step in patterns
            if top < self._height and left < self._width
        ]

    def _bands(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the decompressed rows a few at a time, each band with the index of its pass."""
        stream = _Inflater([body for kind, body in self._chunks if kind == b"IDAT"])
        for index, (_, height, width) in enumerate(self._passes()):
            row_bytes = 1 + (width * self._channels * self._bits + 7) // 8
            band_height = max(_BAND_BYTES // row_bytes, 1)
            for top in range(0, height, band_height):
                length = min(band_height, height - top) * row_bytes
                band = stream.read(length)
                if len(band) < length:
                    raise corrupt("PNG", "its compressed data ends before its last row")
                rows = np.frombuffer(band, np.uint8).reshape(-1, row_bytes)
                if rows[:, 0].max() > _PAETH:
                    raise corrupt("PNG", "a row names a filter that does not exist")
                yield index, rows
        stream.check_end()

    def _bands_of_pixels(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield the top row's index, the predictors and the differences of each 8-bit band."""
        top = 0
        for _, rows in self._bands():
            yield top, rows[:, 0], rows[:, 1:].reshape(len(rows), self._width, self._channels)
            top += len(rows)

    def _unpack(self, rows: np.ndarray, width: int) -> np.ndarray:
        """Return the stored values of these decompressed rows, as [rows, width, channels]."""
        pixel_bytes = max(self._channels * self._bits // 8, 1)
        differences = rows[:, 1:].reshape(len(rows), -1, pixel_bytes)
        stored = _undo_predictors(differences, rows[:, 0]).reshape(len(rows), -1)
        if self._bits == 16:
            stored = np.ascontiguousarray(stored).view(">u2").astype(np.uint16)
        elif self._bits < 8:
            # Several values share a byte, with the first one in the highest bits.
            shifts = np.arange(8 - self._bits, -1, -self._bits, dtype=np.uint8)
            unpacked = (stored[..., None] >> shifts) & ((1 << self._bits) - 1)
            stored = unpacked.reshape(len(rows), -1)[:, :width]
        return stored.reshape(len(rows), width, self._channels)

    def _to_samples(self, values: np.ndarray) -> np.ndarray:
        """Apply the palette and the tRNS chunk, which names what is transparent."""
        transparency = np.frombuffer(self._first_chunks.get(b"tRNS", b""), np.uint8)[:256]
        if self._colour_type == _PALETTE:
            colours = np.frombuffer(self._first_chunks[b"PLTE"], np.uint8).reshape(-1, 3)
            palette = np.tile(np.array([0, 0, 0, 255], np.uint8), (256, 1))
            palette[: len(colours), :3] = colours
            palette[: len(transparency), 3] = transparency
            if not len(transparency):
                palette = palette[:, :3]
            return palette[values[..., 0]]
        samples = values
        if self._bits < 8:
            highest_value = (1 << self._bits) - 1
            samples = values * np.uint8(255 // highest_value)
        # Without a palette, tRNS holds the one transparent colour, in 16 bits for each channel.
        if self._colour_type in (_GREY, _RGB) and len(transparency) == 2 * self._channels:
            is_opaque = np.any(values != transparency.view(">u2"), axis=2)
            alpha = is_opaque.astype(values.dtype) * np.iinfo(values.dtype).max
            return np.dstack([samples, alpha])
        return samples


def _read_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the kind and the body of each chunk, and check the checksums that decoders check."""
    position, kind = len(_SIGNATURE), b""
    if bytes(data[:position]) != _SIGNATURE:
        raise corrupt("PNG", "its signature is damaged, as after a transfer in text mode")
    while kind != b"IEND":
        # If the file ends here, the spaces that `ljust` adds fail the check below.
        length, kind = struct.unpack(">I4s", bytes(data[position : position + 8]).ljust(8))
        end = position + 8 + length
        if end + 4 > len(data) or not kind.isalpha():
            raise corrupt("PNG", "a chunk has a wrong name or length")
        # Decoders skip a damaged chunk that holds no pixels.
        if kind in (b"IHDR", b"PLTE", b"IDAT"):
            checksum = zlib.crc32(data[position + 4 : end]).to_bytes(4, "big")
            if checksum != data[end : end + 4]:
                raise corrupt("PNG", f"its {kind.decode()} chunk has a wrong checksum")
        yield kind, data[position + 8 : end]
        position = end + 4


class _Inflater:
    """Decompresses a PNG's pixels piece by piece, so that memory stays small."""

    def __init__(self, chunks: list[memoryview]) -> None:
        self._zlib = zlib.decompressobj()
        self._pieces = (
            chunk[start : start + _INFLATE_BYTES]
            for chunk in chunks
            for start in range(0, len(chunk), _INFLATE_BYTES)
        )

    def read(self, length: int) -> bytes:
        """Return the next `length` bytes, or fewer at the end of the data."""
        parts = []
        while length and not self._zlib.eof:
            piece = self._zlib.unconsumed_tail or next(self._pieces, b"")
            try:
                parts.append(self._zlib.decompress(piece, length))
            except zlib.error as error:
                raise corrupt("PNG", "its compressed data is damaged") from error
            if not piece and not parts[-1]:
                break
            length -= len(parts[-1])
        return b"".join(parts)

    def check_end(self) -> None:
        """Check the stream's own checksum. Like libpng, allow a little data after the last row."""
        self.read(_BAND_BYTES)
        if not self._zlib.eof:
            raise corrupt("PNG", "its compressed data does not end after its last row")


def _undo_predictors(differences: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """Return the stored bytes [rows, pixels, bytes] from their differences."""
    height, width, _ = differences.shape
    # Only the average and Paeth's predictor use both the left and the upper neighbour.
    needs_diagonals = predictors.max() > _UP
    if height + (width if needs_diagonals else 0) > _MAX_STEPS:
        raise Unsupported(
            f"it is a PNG that must be converted, and at {width}x{height} its sides are too long "
            "for that; save it as an 8-bit RGB PNG without transparency"
        )
    # The added first row and first column are the zeros that lie outside the image.
    padded = np.pad(differences, ((1, 0), (1, 0), (0, 0)))
    if needs_diagonals:
        _undo_by_diagonals(padded, predictors)
    else:
        for row, predictor in enumerate(predictors.tolist(), 1):
            if predictor == _LEFT:
                np.cumsum(padded[row], axis=0, dtype=np.uint8, out=padded[row])
            elif predictor == _UP:
                padded[row] += padded[row - 1]
    return padded[1:, 1:]


def _undo_by_diagonals(padded: np.ndarray, predictors: np.ndarray) -> None:
    """Undo any mix of predictors in place.

    A pixel is predicted from its left, upper and upper-left neighbours, so a row cannot be computed
    at once. But the pixels of one anti-diagonal depend only on earlier diagonals. In the flattened
    array they lie `width` apart, which makes each diagonal a plain slice.
    """
    height, width, pixel_bytes = padded.shape[0] - 1, padded.shape[1] - 1, padded.shape[2]
    # With one element for each pixel, numpy copies a diagonal much faster.
    pixels = padded.reshape(-1).view(f"V{pixel_bytes}")
    # For each predictor, a mask that is 1 for the bytes of the rows that use it, and 0 elsewhere.
    masks = [
        (predictors == predictor).repeat(pixel_bytes).astype(np.int16)
        for predictor in (_LEFT, _UP, _AVERAGE, _PAETH)
    ]
    padded_width = width + 1
    # How far before a pixel these lie: the pixel itself, and its left, upper and corner neighbours.
    offsets = (0, 1, padded_width, padded_width + 1)
    for diagonal in range(height + width - 1):
        first_row, end_row = max(diagonal - width + 1, 0), min(diagonal + 1, height)
        # Row r of this diagonal is at the index (r + 1) * width + diagonal + 2.
        start = (first_row + 1) * width + diagonal + 2
        stop = end_row * width + diagonal + 3
        value, left, up, corner = (
            pixels[start - offset : stop - offset : width].copy().view(np.uint8).astype(np.int16)
            for offset in offsets
        )
        # Paeth's predictor is the neighbour that is nearest to left + up - corner. A tie goes to
        # the left one, and then to the upper one. Each product below acts as an `if`.
        left_distance, up_distance = np.abs(up - corner), np.abs(left - corner)
        corner_distance = np.abs(left + up - 2 * corner)
        paeth = corner + (up - corner) * (up_distance <= corner_distance)
        paeth += (left - paeth) * (left_distance <= np.minimum(up_distance, corner_distance))
        rows = slice(first_row * pixel_bytes, end_row * pixel_bytes)
        for mask, prediction in zip(masks, (left, up, (left + up) >> 1, paeth), strict=True):
            value += mask[rows] * prediction
        pixels[start:stop:width] = value.astype(np.uint8).view(pixels.dtype)
