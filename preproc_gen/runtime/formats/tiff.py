"""This module reads a TIFF's tags, and the layouts of grey and RGB samples that decoders misread.

Pillow, OpenCV and DALI each get some valid TIFFs wrong without an error: 16-bit bands that are
stored one after another, for example, or three bands that the header calls grey. `Tiff` reads
strips or tiles, interleaved or planar, of 8 to 16 bits, in either byte order. A *segment* is one
strip or one tile, and a *band* is one channel.
"""

import struct
from collections.abc import Callable, Iterator

import numpy as np

from ..refusals import Refused, Unsupported
from . import tiff_codecs
from .header import Header, corrupt
from .orientation import upright
from .tiff_codecs import Segment

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
UNKNOWN_RANGE = (
    "it holds floating-point, signed or 32-bit samples, whose range no header gives; scale it to "
    "unsigned 8 or 16 bits"
)

# The numbers of the tags.
WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC, _FILL_ORDER = 256, 257, 258, 259, 262, 266
STRIP_OFFSETS, _ORIENTATION, BANDS, _STRIP_ROWS, STRIP_LENGTHS = 273, 274, 277, 278, 279
PLANAR, _PREDICTOR, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 284, 317, 338, 339
_TILE_WIDTH, _TILE_HEIGHT, _TILE_OFFSETS, _TILE_LENGTHS = 322, 323, 324, 325
_USED_TAGS = {
    *(WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC, _FILL_ORDER, _ORIENTATION, BANDS),
    *(STRIP_OFFSETS, _STRIP_ROWS, STRIP_LENGTHS, PLANAR, _PREDICTOR, _EXTRA_SAMPLES),
    *(_SAMPLE_FORMAT, _TILE_WIDTH, _TILE_HEIGHT, _TILE_OFFSETS, _TILE_LENGTHS),
}
# The values of some of those tags.
WHITE_IS_ZERO, BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6
_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2
_SIGNED, _FLOATING_POINT = 2, 3
_NO_PREDICTOR, _HORIZONTAL_PREDICTOR = 1, 2
_SEPARATE_PLANES = 2
_LOWEST_BIT_FIRST = 2

# The code in `struct` for each of TIFF's whole-number types.
_NUMBER_CODES = {1: "B", 3: "H", 4: "I", 6: "B", 8: "H", 9: "I", 16: "Q"}
_MAX_TAGS = 65_535
_MAX_TAG_VALUES = 1_000_000
_MAX_BANDS = 8
# A tile's side may be this much longer than the image's. A huge tile would be a decompression bomb.
_MAX_SPARE_TILE_SIDE = 2048
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

Decompress = Callable[[Segment], bytes]
# The rows, the columns and the bands of a part of the image.
Place = tuple[slice, slice, slice]


def read_header(data: memoryview) -> Header:
    """Return the header of a TIFF. A file that ends inside it raises IndexError or struct.error."""
    return Tiff(data).header


class Tiff:
    """Reads a TIFF's first page. The constructor refuses data that cannot be read as an image."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._byte_order = "<" if bytes(data[:2]) == b"II" else ">"
        self._is_bigtiff = b"+" in bytes(data[2:4])
        self._tags = _read_tags(data, self._byte_order, self._is_bigtiff)
        if WIDTH not in self._tags or HEIGHT not in self._tags:
            # Callers report this error as a truncated file.
            raise IndexError
        self._width, self._height = self._tag(WIDTH), self._tag(HEIGHT)
        self._bits, self._bands = self._tag(BITS), self._tag(BANDS)
        self._is_planar = self._tag(PLANAR) == _SEPARATE_PLANES and self._bands > 1
        self._is_tiled = _TILE_OFFSETS in self._tags
        self._photometric = self._tag(PHOTOMETRIC, _RGB if self._bands > 2 else BLACK_IS_ZERO)
        self._is_grey_or_rgb = self._photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, _RGB)
        if self._tag(_SAMPLE_FORMAT) in (_SIGNED, _FLOATING_POINT) or self._bits > 16:
            raise Refused(UNKNOWN_RANGE)
        self._colour_bands, self._alpha_band, self._is_premultiplied = self._assign_bands()

    @property
    def header(self) -> Header:
        """Return what the tags say about the image."""
        return Header(
            "TIFF",
            self._width,
            self._height,
            is_whole=all(start + length <= len(self._data) for start, length in self._extents()),
            bits=self._bits,
            has_alpha=self._alpha_band is not None,
            is_packed=self._bits in (2, 4),
            is_unusual_tiff=not self._suits_dali(),
        )

    @property
    def suits_pillow(self) -> bool:
        """Return whether this file has a layout that Pillow should read, in place of this class."""
        if self._bits > 8:
            return not self._is_grey_or_rgb and not self._is_planar
        if not self._is_grey_or_rgb or self._bands == 1:
            return True
        is_plain_rgb = (self._photometric, self._bands) == (_RGB, 3)
        is_interleaved_rgb = self._photometric == _RGB and not self._is_planar
        return is_plain_rgb or (is_interleaved_rgb and not self._has_lossless_compression())

    def read_samples(self, decompress: Decompress = tiff_codecs.decompress) -> np.ndarray:
        """Return the upright samples. Those of 9 to 15 bits are scaled to 16."""
        self._refuse_if_unreadable()
        used_bands = [*range(self._colour_bands)]
        if self._alpha_band is not None:
            used_bands.append(self._alpha_band)
        stored: np.ndarray = np.empty((self._height, self._width, self._bands), self._dtype())
        for place, extent in zip(self._places(), self._extents(), strict=False):
            stored[place] = self._read_segment(place, extent, decompress)
        samples = stored if len(used_bands) == self._bands else stored[..., used_bands]
        return upright(self._to_samples(samples), self._tag(_ORIENTATION))

    def read_middle_segment(self) -> np.ndarray:
        """Return the stored values of one strip or tile, as a cheap sample of the image."""
        self._refuse_if_unreadable()
        places = list(self._places())
        middle = len(places) // 2
        return self._read_segment(places[middle], self._extents()[middle], tiff_codecs.decompress)

    def check_compressed_data(self) -> None:
        """Refuse a file with a damaged strip or tile, for which DALI would invent pixels."""
        if self._tag(COMPRESSION) == tiff_codecs.UNCOMPRESSED or self._photometric == _YCBCR:
            # YCbCr may store fewer colour samples than pixels, so its rows have other lengths.
            return
        self._check_segment_layout()
        for segment in map(self._segment, self._places(), self._extents()):
            if segment.data and not tiff_codecs.is_complete(segment):
                raise corrupt("TIFF", "a strip or a tile ends before its last row")

    @property
    def lzw_lengths(self) -> list[int]:
        """Return the length of each strip or tile that is compressed with LZW."""
        if self._tag(COMPRESSION) != tiff_codecs.LZW:
            return []
        return [length for _, length in self._extents()]

    def _tag(self, tag: int, default: int = 1) -> int:
        """Return the first value of a tag."""
        return self._tags.get(tag, (default,))[0]

    def _dtype(self) -> type:
        return np.uint8 if self._bits == 8 else np.uint16

    def _has_lossless_compression(self) -> bool:
        return self._tag(COMPRESSION) in tiff_codecs.LOSSLESS

    def _assign_bands(self) -> tuple[int, int | None, bool]:
        """Return the number of colour bands, the alpha band, and whether that is premultiplied."""
        # This tag gives the meaning of each of the last bands. The first band is never an extra.
        extras = self._tags.get(_EXTRA_SAMPLES, ())[: max(self._bands - 1, 0)]
        if not extras and (self._photometric, self._bands) in ((_RGB, 4), (BLACK_IS_ZERO, 2)):
            # OpenCV, among others, does not say that the last band is alpha.
            extras = (_PLAIN_ALPHA,)
        alpha_bands = [
            (band, meaning == _PREMULTIPLIED_ALPHA)
            for band, meaning in enumerate(extras, self._bands - len(extras))
            if meaning in (_PREMULTIPLIED_ALPHA, _PLAIN_ALPHA)
        ]
        alpha_band, is_premultiplied = alpha_bands[0] if alpha_bands else (None, False)
        if not self._is_grey_or_rgb:
            return self._bands, alpha_band, is_premultiplied
        # GIS programs call the first band grey and the others extras, even if they hold RGB.
        colour_bands = 3 if self._photometric == _RGB else self._bands - len(alpha_bands)
        is_in_order = alpha_band is None or alpha_band >= colour_bands
        if colour_bands in (1, 3) and colour_bands <= self._bands <= _MAX_BANDS and is_in_order:
            return colour_bands, alpha_band, is_premultiplied
        raise Refused(
            f"it is a TIFF of {self._bands} bands, and an image has 1 or 3 besides alpha; save "
            "the bands that you want, or send an array to a pipeline with "
            f"--channels {self._bands}"
        )

    def _suits_dali(self) -> bool:
        """Return whether this file has a layout that DALI decodes correctly."""
        if self._is_bigtiff or BANDS not in self._tags or self._is_premultiplied:
            return False
        layout = (self._photometric, self._bands)
        if self._bits > 8:
            is_simple = self._bits == 16 and not self._is_planar and not self._is_tiled
            return is_simple and layout in ((BLACK_IS_ZERO, 1), (_RGB, 3))
        if self._alpha_band is not None:
            return layout == (_RGB, 4) and not self._is_planar and not self._is_tiled
        return not self._is_grey_or_rgb or self._bands == 1 or layout == (_RGB, 3)

    def _refuse_if_unreadable(self) -> None:
        """Refuse a file whose samples this class cannot read."""
        has_whole_bytes = self._bits in (8, 16)
        predictors = (_NO_PREDICTOR, _HORIZONTAL_PREDICTOR) if has_whole_bytes else (_NO_PREDICTOR,)
        if not (
            self._is_grey_or_rgb
            and self._bits >= 8
            and len(set(self._tags.get(BITS, ()))) == 1
            and self._has_lossless_compression()
            and self._tag(_PREDICTOR) in predictors
        ):
            raise Unsupported(
                f"it is a TIFF of {self._bands} bands of {self._bits} bits, with photometric "
                f"interpretation {self._photometric} and compression {self._tag(COMPRESSION)}, "
                "which the decoder would misread; save it as a PNG"
            )
        self._check_segment_layout()

    def _check_segment_layout(self) -> None:
        """Refuse a file whose strips or tiles have an absurd size, or do not cover the image."""
        if not 0 < self._bands <= _MAX_BANDS:
            raise corrupt("TIFF", f"it has {self._bands} bands")
        rows, columns = self._segment_size()
        if not (
            0 < rows <= self._height + _MAX_SPARE_TILE_SIDE
            and 0 < columns <= self._width + _MAX_SPARE_TILE_SIDE
        ):
            raise corrupt("TIFF", f"its strips or tiles are {columns}x{rows}")
        planes = self._bands if self._is_planar else 1
        count = planes * len(range(0, self._height, rows)) * len(range(0, self._width, columns))
        if len(self._extents()) < count:
            raise corrupt("TIFF", f"it needs {count} strips or tiles, and lists fewer")

    def _extents(self) -> list[tuple[int, int]]:
        """Return the offset and the length of each strip or tile."""
        offsets, lengths = (
            (_TILE_OFFSETS, _TILE_LENGTHS) if self._is_tiled else (STRIP_OFFSETS, STRIP_LENGTHS)
        )
        return list(zip(self._tags.get(offsets, ()), self._tags.get(lengths, ()), strict=False))

    def _segment_size(self) -> tuple[int, int]:
        """Return the rows and the columns of a full strip or tile."""
        if self._is_tiled:
            return self._tag(_TILE_HEIGHT, 0), self._tag(_TILE_WIDTH, 0)
        return min(self._tag(_STRIP_ROWS, self._height), self._height), self._width

    def _places(self) -> Iterator[Place]:
        """Yield the part of the image that each segment holds, in the order of the segments."""
        rows, columns = self._segment_size()
        bands = 1 if self._is_planar else self._bands
        for band in range(0, self._bands, bands):
            for top in range(0, self._height, rows):
                for left in range(0, self._width, columns):
                    yield (
                        slice(top, min(top + rows, self._height)),
                        slice(left, min(left + columns, self._width)),
                        slice(band, band + bands),
                    )

    def _segment(self, place: Place, extent: tuple[int, int]) -> Segment:
        """Return the still compressed strip or tile that holds this part of the image."""
        offset, length = extent
        full_rows, full_columns = self._segment_size()
        rows, _, bands = (part.stop - part.start for part in place)
        data = bytes(self._data[offset : offset + length])
        if self._tag(_FILL_ORDER) == _LOWEST_BIT_FIRST:
            data = data.translate(_REVERSED_BITS)
        row_bytes = (full_columns * bands * self._bits + 7) // 8
        return Segment(self._tag(COMPRESSION), data, row_bytes, rows, full_rows)

    def _read_segment(
        self, place: Place, extent: tuple[int, int], decompress: Decompress
    ) -> np.ndarray:
        """Return the values of a strip or a tile that lie inside the image."""
        rows, columns, bands = (part.stop - part.start for part in place)
        segment = self._segment(place, extent)
        if not segment.data:
            # GDAL leaves out a tile that holds only zeros.
            return np.zeros((rows, columns, bands), self._dtype())
        decompressed = decompress(segment)
        if len(decompressed) < segment.length:
            raise corrupt("TIFF", "a strip or a tile ends before its last row")
        values = np.frombuffer(decompressed, np.uint8, segment.length).reshape(rows, -1)
        if self._bits == 16:
            values = values.view(f"{self._byte_order}u2")
        elif self._bits != 8:
            _, full_columns = self._segment_size()
            values = _unpack_to_16_bits(values, full_columns * bands, self._bits)
        values = values.reshape(rows, -1, bands)[:, :columns]
        if self._tag(_PREDICTOR) == _HORIZONTAL_PREDICTOR:
            return np.cumsum(values, axis=1, dtype=self._dtype())
        return values.astype(self._dtype(), copy=False)

    def _to_samples(self, values: np.ndarray) -> np.ndarray:
        """Undo, in place, an inverted scale and the multiplication by alpha."""
        colours, opaque = values[..., : self._colour_bands], np.iinfo(values.dtype).max
        if self._photometric == WHITE_IS_ZERO:
            np.invert(colours, out=colours)
        if self._is_premultiplied:
            divided = colours.astype(np.uint32) * opaque // np.maximum(values[..., -1:], 1)
            colours[...] = np.minimum(divided, opaque)
        return values


def _read_tags(data: memoryview, byte_order: str, is_bigtiff: bool) -> dict[int, tuple[int, ...]]:
    """Return the values of the used tags in the first directory of a TIFF or a BigTIFF."""
    offset_code, offset_bytes = ("Q", 8) if is_bigtiff else ("I", 4)
    count_code = byte_order + ("Q" if is_bigtiff else "H")
    entry = struct.Struct(f"{byte_order}HH{offset_code}{offset_code}")
    (directory,) = struct.unpack_from(byte_order + offset_code, data, offset_bytes)
    first_entry = directory + struct.calcsize(count_code)
    (entry_count,) = struct.unpack(count_code, data[directory:first_entry])
    directory_end = first_entry + min(entry_count, _MAX_TAGS) * entry.size
    tags = {}
    for position in range(first_entry, directory_end, entry.size):
        tag, value_type, count, offset = entry.unpack_from(data, position)
        if tag not in _USED_TAGS or tag in tags or count == 0:
            continue
        if value_type not in _NUMBER_CODES or count > _MAX_TAG_VALUES:
            raise corrupt("TIFF", f"its tag {tag} has the wrong type or length")
        values = struct.Struct(f"{byte_order}{count}{_NUMBER_CODES[value_type]}")
        if values.size <= offset_bytes:
            # Values that fit are stored in place of their offset.
            offset = position + entry.size - offset_bytes
        tags[tag] = values.unpack(data[offset : offset + values.size])
    return tags


def _unpack_to_16_bits(rows: np.ndarray, count: int, bits: int) -> np.ndarray:
    """Return the `count` values of 9 to 15 bits in each row, moved up to fill 16 bits."""
    first_byte, skipped_bits = np.divmod(np.arange(count, dtype=np.uint32) * bits, 8)
    padded = np.pad(rows, ((0, 0), (0, 2))).astype(np.uint32)
    # A value lies within three bytes, with its highest bit first.
    window = (
        padded[:, first_byte] << 16 | padded[:, first_byte + 1] << 8 | padded[:, first_byte + 2]
    )
    in_low_bits = (window << skipped_bits) >> (24 - bits)
    # The cast drops the bits of the previous value, which are still above this one.
    return (in_low_bits << (16 - bits)).astype(np.uint16)
