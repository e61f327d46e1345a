"""This module divides a large photo into overlapping tiles.

By default there are also tiles of twice the size, four times the size and so on, up to the whole
photo. So an object that is too large for the overlap is still seen whole in one of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..refusals import Refused
from .windows import Window

# Under `tiles.pages`, a tile's side is this many times as long as the page's short side.
_PAGE_ASPECT = 1.5
# Such a tile's side is at most this many pixels, or twice `size` if that is more.
_LARGEST_PAGE_TILE = 4000
# A page that is at most this many times as long as one tile is not divided.
_UNDIVIDED_PAGE = 1.25
# A text detector misses lines in a tile that is over this many times as long as it is thick.
# So such a strip is padded to this aspect ratio.
_STRIP_ASPECT = 4


class _Grid(NamedTuple):
    """Holds where the tiles of one size start.

    The last row and the last column are not listed. They always end exactly at the photo's edges.
    """

    side: int
    lefts: range
    tops: range


@dataclass(frozen=True)
class Tiling:
    """Holds the spec's `tiles` section, and computes the tiles of a photo from it."""

    size: int
    overlap: float
    larger: bool
    max_tiles: int
    pages: bool
    # Whether the network is a text detector, whose boxes are lines.
    finds_lines: bool = False

    def check_count(self, width: int, height: int) -> None:
        """Raise Refused if a photo of this size has too many tiles. No pixels are needed."""
        count = sum(
            (len(grid.lefts) + 1) * (len(grid.tops) + 1) for grid in self._grids(width, height)
        )
        if count > self.max_tiles:
            raise Refused(
                f"it is {width}x{height}, which makes {count} tiles, over the limit of "
                f"{self.max_tiles}; shrink it, or raise tiles.size or tiles.max_tiles"
            )

    def windows(self, width: int, height: int) -> list[Window]:
        """Return the tiles of a photo, the smallest first. Raises Refused."""
        self.check_count(width, height)
        windows = []
        for side, lefts, tops in self._grids(width, height):
            tile_width, tile_height = min(side, width), min(side, height)
            for top in (*tops, height - tile_height):
                for left in (*lefts, width - tile_width):
                    windows.append(self._window(left, top, tile_width, tile_height))
        return windows

    def _grids(self, width: int, height: int) -> Iterator[_Grid]:
        """Yield the grid of each size of tile, the smallest first."""
        side = self._smallest_side(width, height)
        while True:
            stride = max(side - round(side * self.overlap), 1)
            yield _Grid(side, range(0, width - side, stride), range(0, height - side, stride))
            if side >= max(width, height) or not self.larger:
                return
            side *= 2

    def _smallest_side(self, width: int, height: int) -> int:
        if not self.pages:
            return self.size
        short_side, long_side = sorted((width, height))
        largest = max(_LARGEST_PAGE_TILE, 2 * self.size)
        side = min(max(int(_PAGE_ASPECT * short_side), self.size), largest)
        return long_side if long_side <= _UNDIVIDED_PAGE * side else side

    def _window(self, left: int, top: int, width: int, height: int) -> Window:
        """Return one tile. For a text detector, a thin tile is widened beyond the photo's edges."""
        margin_x = margin_y = 0
        if self.finds_lines:
            margin_x = max(height // _STRIP_ASPECT - width, 0) // 2
            margin_y = max(width // _STRIP_ASPECT - height, 0) // 2
        return Window.of_rectangle(
            left - margin_x, top - margin_y, left + width + margin_x, top + height + margin_y
        )
