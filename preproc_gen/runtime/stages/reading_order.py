"""This module sorts the lines of a page into rows, in the order in which they are read.

The page may be tilted, on its side or upside down. Points and directions are complex numbers,
x + iy, so that a division rotates them.
"""

import numpy as np

# From one end of a line to the other, its box may stray from the text's true direction by this
# fraction of the box's height.
_BOX_SKEW = 0.3
# This many tilts are tried within the range that this skew allows.
_TILT_STEPS = 41
# Lines count as aligned when their centres are within about this fraction of a line's height.
_ALIGNMENT_TOLERANCE = 0.15
# At the end of the searched range, a tilt must align the lines this much better to be chosen.
_TILT_PENALTY = 0.05
# Two lines are in one row when they share this fraction of the shorter one's height.
_SAME_ROW = 0.5


def reading_order(corners: np.ndarray, right_to_left: bool = False) -> list[int]:
    """Return the indices of the lines in reading order.

    Args:
        corners: [N, 4, 2], clockwise from the corner that is the top left for a reader of the line.
        right_to_left: Whether the lines of one row are read from the right.
    """
    if not len(corners):
        return []
    points = corners @ np.array([1, 1j])
    centres = points.mean(axis=1)
    baselines, uprights = points[:, 1] - points[:, 0], points[:, 3] - points[:, 0]
    heights = np.maximum(np.abs(uprights), 1)
    direction = text_direction(baselines)
    direction *= np.exp(1j * _remaining_tilt(centres / direction, np.abs(baselines), heights))

    centres = centres / direction
    # A line that runs across the page's direction is as high as it is long.
    is_across = np.abs((baselines / direction).imag) > np.abs((baselines / direction).real)
    heights = np.where(is_across, np.abs(baselines), heights)
    positions = -centres.real if right_to_left else centres.real
    rows = _group_into_rows(centres.imag, heights)
    return [line for row in rows for line in sorted(row, key=lambda line: positions[line])]


def text_direction(baselines: np.ndarray) -> complex:
    """Return the unit vector along which most lines run. Long lines count most.

    Each of `baselines` is the vector from the start of one line to its end.
    """
    angles, lengths = np.angle(baselines), np.abs(baselines)
    # A box can be read in four directions, a quarter turn apart. Four times the angle is the same
    # for all of them, so its mean gives the page's tilt.
    tilt = np.angle(np.sum(lengths**2 * np.exp(4j * angles))) / 4
    quarter_turns = np.rint((angles - tilt) / (np.pi / 2)).astype(int)
    commonest_turn = np.bincount(quarter_turns % 4, lengths).argmax()
    # Refine the tilt by a weighted median, which a slanted stamp or watermark cannot move.
    deviations = angles - tilt - quarter_turns * np.pi / 2
    order = np.argsort(deviations)
    middle = np.searchsorted(lengths[order].cumsum(), lengths.sum() / 2)
    median = deviations[order[middle]]
    return complex(np.exp(1j * (tilt + median + commonest_turn * np.pi / 2)))


def _remaining_tilt(centres: np.ndarray, lengths: np.ndarray, heights: np.ndarray) -> float:
    """Return the small angle at which the most centres line up in rows.

    The box of a short word shows its direction only to within a few degrees. That is too coarse
    to match a name at the left of a page with its price at the right.
    """
    height = float(np.median(heights))
    typical_length = max(np.average(lengths, weights=lengths + 1), height)
    uncertainty = np.arctan(_BOX_SKEW * height / typical_length)
    steps = np.linspace(-1, 1, _TILT_STEPS)
    # At the right tilt, a histogram of the centres' vertical positions has the sharpest peaks. It
    # has three bins for each tolerance, and a Gaussian with a sigma of three bins smooths it.
    bin_size = _ALIGNMENT_TOLERANCE * height / 3
    kernel = np.exp(-(np.arange(-9, 10) ** 2) / (2 * 3**2))
    alignments = []
    for step in steps:
        offsets = (centres / np.exp(1j * step * uncertainty)).imag
        histogram = np.bincount(((offsets - offsets.min()) / bin_size).astype(int))
        alignment = np.square(np.convolve(histogram, kernel)).sum()
        alignments.append(alignment * (1 - _TILT_PENALTY * abs(step)))
    return float(steps[np.argmax(alignments)] * uncertainty)


def _group_into_rows(centres: np.ndarray, heights: np.ndarray) -> list[list[int]]:
    """Group the lines of an upright page into rows, from the top. `centres` holds each one's y."""
    tops, bottoms = centres - heights / 2, centres + heights / 2
    rows: list[list[int]] = []
    # A line is compared with the row's smallest type, so that a tall heading joins no two rows.
    smallest = 0
    for line in np.argsort(centres, kind="stable").tolist():
        shared = min(bottoms[line], bottoms[smallest]) - max(tops[line], tops[smallest])
        if rows and shared > _SAME_ROW * min(heights[line], heights[smallest]):
            rows[-1].append(line)
            if heights[line] < heights[smallest]:
                smallest = line
        else:
            rows.append([line])
            smallest = line
    return rows
