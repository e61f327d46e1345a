"""This module finds each pixel's best class in logits that are resized bilinearly.

Resizing every class to the photo's size would take hundreds of megabytes. It is also needless. A
cell is the square between four neighbouring logits, and a class that wins at all four corners wins
everywhere inside. So only the cells on a boundary are interpolated, and only for the few classes
that can win there.
"""

from typing import NamedTuple

import numpy as np

# The boundary cells are handled in groups of about this many values, to bound the memory.
_VALUES_AT_ONCE = 1 << 18


class _Runs(NamedTuple):
    """Holds one axis of the output, cut into runs of pixels that lie in one cell."""

    # The cell of each run.
    cells: np.ndarray
    # These are [longest run, runs]. A shorter run repeats its last pixel.
    pixels: np.ndarray
    weights: np.ndarray


def _runs(positions: np.ndarray) -> _Runs:
    """Cut ascending positions into runs. A cell with unusually many pixels gets several."""
    cells = positions.astype(np.intp)
    _, first_pixels, counts = np.unique(cells, return_index=True, return_counts=True)
    longest = min(int(np.median(counts)) + 1, counts.max())
    index_in_cell = np.arange(len(cells)) - first_pixels.repeat(counts)
    starts = np.flatnonzero(index_in_cell % longest == 0)
    ends = np.append(starts[1:], len(cells))
    pixels = np.minimum(starts + np.arange(longest)[:, None], ends - 1)
    return _Runs(cells[starts], pixels, (positions - cells).astype(np.float32)[pixels])


def _argmax_of_planes(logits: np.ndarray) -> np.ndarray:
    """Return logits.argmax(axis=0) as int16. NumPy's own would first transpose the whole array."""
    if logits.strides[0] == logits.itemsize:
        return logits.argmax(axis=0).astype(np.int16)
    highest = logits.max(axis=0)
    best = np.zeros(highest.shape, np.int16)
    # Going backwards lets the first class win a tie.
    for number in reversed(range(len(logits))):
        np.copyto(best, number, where=logits[number] == highest)
    return best


def best_classes(logits: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the argmax of [classes, height, width] logits at these fractional rows and columns."""
    first_row = int(rows[0])
    logits, rows = logits[:, first_row : int(rows[-1]) + 2], rows - first_row
    best = np.pad(_argmax_of_planes(logits), (0, 1), "edge")
    top_left = best[:-1, :-1]
    class_map = top_left.take(columns.astype(np.intp), axis=1).take(rows.astype(np.intp), axis=0)

    is_boundary = (top_left != best[1:, :-1]) | (top_left != best[:-1, 1:])
    is_boundary |= top_left != best[1:, 1:]
    row_runs, column_runs = _runs(rows), _runs(columns)
    # A tile is the pixels of one row run and one column run.
    tile_rows, tile_columns = np.nonzero(is_boundary[row_runs.cells][:, column_runs.cells])
    values_per_tile = max(len(row_runs.pixels) * len(column_runs.pixels), 4 * len(logits))
    tiles_at_once = max(_VALUES_AT_ONCE // values_per_tile, 1)
    for start in range(0, len(tile_rows), tiles_at_once):
        group = slice(start, start + tiles_at_once)
        tile_row_runs = _Runs(*(part[..., tile_rows[group]] for part in row_runs))
        tile_column_runs = _Runs(*(part[..., tile_columns[group]] for part in column_runs))
        _fill_tiles(class_map, logits, best, tile_row_runs, tile_column_runs)
    return class_map


def _fill_tiles(
    class_map: np.ndarray, logits: np.ndarray, best: np.ndarray, rows: _Runs, columns: _Runs
) -> None:
    """Write the best classes of some tiles. Tile i is run i of `rows` and run i of `columns`."""
    above, below = rows.cells, np.minimum(rows.cells + 1, logits.shape[1] - 1)
    left, right = columns.cells, np.minimum(columns.cells + 1, logits.shape[2] - 1)
    corner_rows = np.stack([above, above, below, below])
    corner_columns = np.stack([left, right, left, right])
    # This is [classes, 4 corners, tiles]. The tiles come last, since NumPy is fastest along that.
    corners = np.ascontiguousarray(logits[:, corner_rows, corner_columns])
    tiles = np.arange(len(above))

    # A class that is below another at all four corners is below it in the whole cell.
    can_win = np.ones((len(logits), len(tiles)), bool)
    for winners in best[corner_rows, corner_columns]:
        can_win &= (corners >= corners[winners, :, tiles].T).any(axis=1)
    counts = can_win.sum(axis=0)
    # With the tiles that have most candidates first, each round below works on a shorter prefix.
    order = np.argsort(-counts, kind="stable")
    counts = counts[order]
    candidates = np.nonzero(can_win[:, order].T)[1].astype(np.int16)
    first_candidates = np.cumsum(counts) - counts
    row_weights = rows.weights[:, None].take(order, axis=-1)
    column_weights = columns.weights.take(order, axis=-1)

    shape = (len(row_weights), len(column_weights), len(tiles))
    highest, classes = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int16)
    for rank in range(counts[0]):
        end = np.count_nonzero(counts > rank)
        numbers = candidates[first_candidates[:end] + rank]
        top_left, top_right, bottom_left, bottom_right = corners[numbers, :, order[:end]].T.copy()
        top = top_left + (top_right - top_left) * column_weights[:, :end]
        bottom = bottom_left + (bottom_right - bottom_left) * column_weights[:, :end]
        values = (bottom - top) * row_weights[..., :end]
        values += top
        # The candidates ascend, so the one that wins last is also the greatest that has won.
        has_won = values > highest[..., :end]
        np.maximum(classes[..., :end], has_won * numbers, out=classes[..., :end])
        np.maximum(highest[..., :end], values, out=highest[..., :end])
    row_starts = rows.pixels[:, None].take(order, axis=-1) * class_map.shape[1]
    class_map.reshape(-1)[row_starts + columns.pixels.take(order, axis=-1)] = classes
