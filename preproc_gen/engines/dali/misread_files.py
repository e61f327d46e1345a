"""Recognising or mending, in the graph, the files that DALI crashes on or reads wrongly."""

from nvidia.dali import fn, math

from preproc_gen.engines.dali.nodes import Node, cast, constant
from preproc_gen.headers import XMP_SEARCHED_BYTES

# One bit for each kind. The last is the very bit by which a WebP flags its EXIF data.
TRUNCATED_BMP, GREY_TIFF_WITH_ALPHA, FLOAT_TIFF, WEBP_WITH_EXIF = 1, 2, 4, 8

_APP1, _COMMENT = 0xE1, 0xFE
_SAMPLE_FORMAT_TAG, _SHORT, _FLOAT = 339, 3, 3
# Tags come in order, and fewer than this are defined below the sample format.
_MOST_TIFF_TAGS = 96


def _bytes_at(data: Node, start: Node | list[int], count: int) -> Node:
    return fn.slice(data, start=start, shape=[count], axes=[0], out_of_bounds_policy="pad")


def misread_kinds(data: Node, shape: Node) -> Node:
    """The bits that apply to each file, as int32 [1]."""
    little_endian = constant([1, 1 << 8, 1 << 16, 1 << 24], "int64")
    head, length = _bytes_at(data, [0], 21), fn.shapes(data)
    first = head[:1]
    big = first == ord("M")
    weights = little_endian + big * (little_endian[::-1] - little_endian)
    truncated = fn.reductions.sum(head[2:6] * little_endian) > length
    # An extended WebP has "VP8X" at byte 12, and flags EXIF data in byte 20.
    webp_exif = (first == ord("R")) * (head[15] == ord("X")) * (head[20] & WEBP_WITH_EXIF)

    def words_at(start: Node, rows: int, columns: int) -> Node:
        values = _bytes_at(data, cast(math.min(start, length), "int32"), 4 * rows * columns)
        return fn.reductions.sum(fn.reshape(values, shape=[rows, columns, 4]) * weights, axes=2)

    # A TIFF entry is three words: its tag and type, a count, and a value or a pointer to them.
    entries = words_at(fn.reductions.sum(head[4:8] * weights) + 2, _MOST_TIFF_TAGS, 3)
    leading, trailing = 1 + big * 0xFFFF, 0x10000 - big * 0xFFFF
    is_format = entries[:, :1] == _SAMPLE_FORMAT_TAG * leading + _SHORT * trailing
    entry = fn.reductions.max(entries * is_format, axes=0)
    count, value = entry[1], entry[2]
    # DALI takes floats to run from 0 to 1, so those of any other range would turn white.
    floats = ((count == 1) & (value == _FLOAT * leading)) | (
        (count > 2) & (words_at(value, 1, 1)[0] == _FLOAT * 0x10001)
    )
    tiff = (big | (first == ord("I"))) * (
        (shape[2] == 2) * GREY_TIFF_WITH_ALPHA + floats * FLOAT_TIFF
    )
    return cast((first == ord("B")) * truncated * TRUNCATED_BMP + tiff + webp_exif, "int32")


def with_xmp_as_comment(data: Node) -> Node:
    """Up to 2.1.1, DALI turns a JPEG's size but not its pixels when XMP precedes the EXIF block."""
    reach = XMP_SEARCHED_BYTES
    head = _bytes_at(data, [0], reach + 5)
    # FF E1, a length, then "http". Only a JPEG's segments can hold those first two bytes.
    starts = (head[:reach] == 0xFF) & (head[1 : reach + 1] == _APP1) & (head[0] == 0xFF)
    is_xmp = starts & (head[4 : reach + 4] == ord("h")) & (head[5:] == ord("t"))
    patched = cast(head[1 : reach + 1] + is_xmp * (_COMMENT - _APP1), "uint8")
    return fn.cat(data[:1], patched[: fn.shapes(data)[0] - 1], data[reach + 1 :])
