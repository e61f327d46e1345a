"""This module defines what the header of any image file says."""

from bisect import bisect_left
from typing import NamedTuple

from ..refusals import Refused

_ZEROS = bytes(64)
_SEARCH_BYTES = 1 << 16


class Header(NamedTuple):
    """Holds what is known about an image file before it is decoded."""

    # The format: "JPEG", "PNG", "BMP", "WebP" or "TIFF".
    kind: str
    width: int
    height: int
    # False if the file ends before its pixels do.
    is_whole: bool
    # The bits of one stored sample, such as the red value of a pixel.
    bits: int = 8
    # Whether the file can hold transparency. Every pixel may still be opaque.
    has_alpha: bool = False
    # This is known only for a JPEG or a WebP.
    has_exif: bool = False
    # The positions of a JPEG's APP1 segments, such as XMP, that come before its EXIF segment.
    segments_before_exif: tuple[int, ...] = ()
    # Whether several samples share one byte. Plain 1-bit black and white does not count.
    is_packed: bool = False
    # Whether this is a TIFF in a layout that DALI would misread or reject.
    is_unusual_tiff: bool = False


def corrupt(kind: str, problem: str) -> Refused:
    """Return the refusal for a damaged file of this format."""
    return Refused(f"it is a corrupt {kind}: {problem}; save or upload it again")


def has_end_marker(data: memoryview, marker: bytes, start: int) -> bool:
    """Return whether `marker` occurs after `start`, looking first where it usually is."""
    end = len(data)
    if data[-1] == 0:
        # In a batch, zeros pad each file to the longest one's length. A binary search over blocks
        # finds where they begin. If zeros inside the file mislead it, the full search below runs.
        positions = range(start, end, len(_ZEROS))
        first_zero_block = bisect_left(
            positions, True, key=lambda at: _ZEROS.startswith(data[at : at + len(_ZEROS)])
        )
        end = start + first_zero_block * len(_ZEROS)
    if marker in bytes(data[max(end - 2 * len(_ZEROS), start) : end]):
        return True
    # Some phones append their own data after the image, so search the rest from the back.
    return any(
        marker in bytes(data[position : position + _SEARCH_BYTES + len(marker)])
        for position in reversed(range(start, len(data), _SEARCH_BYTES))
    )
