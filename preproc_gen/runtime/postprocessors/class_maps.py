"""This module finds each pixel's best class in logits that are resized bilinearly.

Resizing every class to the photo's size would take hundreds of megabytes, and is not needed. A
*cell* is the square between four neighbouring logits. A class that wins at all four corners of a
cell wins everywhere inside it. So only the cells on a boundary between classes are interpolated,
and only for the few classes that can win there.

Along each axis, a *run* is a few neighbouring output pixels that lie in one cell. A *patch* is the
rectangle of pixels where a run of rows crosses a run of columns. All patches are given the same
size, so that NumPy can compute many of them at once.
"""

from typing import NamedTuple

import numpy as np

# The boundary cells are handled in groups of about this many values, to bound the memory.
_VALUES_AT_ONCE = 1 << 18


class _Runs(NamedTuple):
    """Holds one axis of the output, cut into runs of pixels that lie in one cell."""

    # The cell of each run.
    cells: np.ndarray
    # The index of each pixel, and how far it lies into its cell, from 0 to 1. Both arrays are
    # [longest run, runs]. A shorter run repeats its last pixel.
    pixels: np.ndarray
    weights: np.ndarray


def _split_into_runs(positions: np.ndarray) -> _Runs:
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
    is_channels_last_in_memory = logits.strides[0] == logits.itemsize
    if is_channels_last_in_memory:
        return logits.argmax(axis=0).astype(np.int16)
    highest = logits.max(axis=0)
    best = np.zeros(highest.shape, np.int16)
    # Going backwards lets the first class win a tie.
    for number in reversed(range(len(logits))):
        np.copyto(best, number, where=logits[number] == highest)
    return best


def best_classes(logits: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the argmax of [classes, height, width] logits at these fractional rows and columns."""
    # The rows of logits above and below the image are only padding, and are left out.
    first_row = int(rows[0])
    logits, rows = logits[:, first_row : int(rows[-1]) + 2], rows - first_row
    best = np.pad(_argmax_of_planes(logits), (0, 1), "edge")
    # Each pixel starts with the class of its cell's top left corner.
    top_left = best[:-1, :-1]
    class_map = top_left.take(columns.astype(np.intp), axis=1).take(rows.astype(np.intp), axis=0)

    is_boundary = (top_left != best[1:, :-1]) | (top_left != best[:-1, 1:])
    is_boundary |= top_left != best[1:, 1:]
    row_runs, column_runs = _split_into_runs(rows), _split_into_runs(columns)
    patch_rows, patch_columns = np.nonzero(is_boundary[row_runs.cells][:, column_runs.cells])
    values_per_patch = max(len(row_runs.pixels) * len(column_runs.pixels), 4 * len(logits))
    patches_at_once = max(_VALUES_AT_ONCE // values_per_patch, 1)
    for start in range(0, len(patch_rows), patches_at_once):
        group = slice(start, start + patches_at_once)
        patch_row_runs = _Runs(*(part[..., patch_rows[group]] for part in row_runs))
        patch_column_runs = _Runs(*(part[..., patch_columns[group]] for part in column_runs))
        _fill_patches(class_map, logits, best, patch_row_runs, patch_column_runs)
    return class_map


def _fill_patches(
    class_map: np.ndarray, logits: np.ndarray, best: np.ndarray, rows: _Runs, columns: _Runs
) -> None:
    """Write the best classes of some patches. Patch i has run i of `rows` and of `columns`."""
    above, below = rows.cells, np.minimum(rows.cells + 1, logits.shape[1] - 1)
    left, right = columns.cells, np.minimum(columns.cells + 1, logits.shape[2] - 1)
    corner_rows = np.stack([above, above, below, below])
    corner_columns = np.stack([left, right, left, right])
    # This is [classes, 4 corners, patches]. The longest axis is last, where NumPy is fastest.
    corners = np.ascontiguousarray(logits[:, corner_rows, corner_columns])
    patches = np.arange(len(above))

    # A class that is below some corner's winner at all four corners cannot win inside the cell.
    # The other classes are the patch's candidates.
    can_win = np.ones((len(logits), len(patches)), bool)
    for winners in best[corner_rows, corner_columns]:
        can_win &= (corners >= corners[winners, :, patches].T).any(axis=1)
    counts = can_win.sum(axis=0)
    # Round N of the loop below tries each patch's candidate number N. The patches with the most
    # candidates go first, so that those which are still active are always one slice.
    order = np.argsort(-counts, kind="stable")
    counts = counts[order]
    # This lists the candidates of the first patch, then those of the second, and so on.
    candidates = np.nonzero(can_win[:, order].T)[1].astype(np.int16)
    first_candidates = np.cumsum(counts) - counts
    row_weights = rows.weights[:, None].take(order, axis=-1)
    column_weights = columns.weights.take(order, axis=-1)

    shape = (len(row_weights), len(column_weights), len(patches))
    highest, classes = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int16)
    for rank in range(counts[0]):
        end = np.count_nonzero(counts > rank)
        class_numbers = candidates[first_candidates[:end] + rank]
        corner_logits = corners[class_numbers, :, order[:end]].T.copy()
        top_left, top_right, bottom_left, bottom_right = corner_logits
        top = top_left + (top_right - top_left) * column_weights[:, :end]
        bottom = bottom_left + (bottom_right - bottom_left) * column_weights[:, :end]
        values = (bottom - top) * row_weights[..., :end]
        values += top
        # A patch's candidates come in ascending order, so a maximum keeps the latest winner.
        has_won = values > highest[..., :end]
        np.maximum(classes[..., :end], has_won * class_numbers, out=classes[..., :end])
        np.maximum(highest[..., :end], values, out=highest[..., :end])
    row_starts = rows.pixels[:, None].take(order, axis=-1) * class_map.shape[1]
    class_map.reshape(-1)[row_starts + columns.pixels.take(order, axis=-1)] = classes
