"""This module prepares a text detector's boxes for the recogniser.

It joins the pieces of a line that several tiles saw, and divides a line that is too long to read.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ..operation import Tensors
from .merging import TileDetections, enclosing_corners
from .overlaps import bounding_box, connected_groups, overlapping_pairs
from .windows import Window, box_corners, boxes_around, from_top_left

# Two boxes are on one line when they share this fraction of the thinner one's thickness.
_SAME_LINE_OVERLAP = 0.5
# No piece of a line is longer than this, which keeps it within what OpenCV can warp.
_LONGEST_PIECE_PIXELS = 16_000


def merge_lines(
    results: Sequence[Tensors], windows: Sequence[Window], max_detections: int
) -> Tensors:
    """Return one list of lines for the page. The tiles' results must be in the page's pixels.

    Unlike an object, a piece of a line is never dropped, because its words would be lost.
    """
    if len(results) == 1:
        return results[0]
    detections = TileDetections.of(results, windows)
    columns, tile_sides = detections.columns, detections.tile_sides
    corners = columns["corners"]

    # Join the pieces of a line that different tiles of one size saw, in the first piece's row.
    first, second = _pairs_on_one_line(columns["boxes"], corners)
    in_other_tile = detections.tile_numbers[first] != detections.tile_numbers[second]
    is_link = in_other_tile & (tile_sides[first] == tile_sides[second])
    is_kept = np.ones(len(corners), bool)
    for members in connected_groups(first[is_link], second[is_link]):
        row = members[0]
        columns["scores"][row] = columns["scores"][members].mean()
        columns["boxes"][row] = bounding_box(columns["boxes"][members])
        corners[row] = enclosing_corners(corners[members])
        is_kept[members[1:]] = False

    # Where tiles of two sizes saw one line, the smaller tiles saw it in more detail. They see only
    # fragments of very large type, though, so a line that is far thicker than theirs is preferred.
    rows = np.flatnonzero(is_kept)
    first, second = _pairs_on_one_line(columns["boxes"][rows], corners[rows])
    thickness = _side_lengths(corners).min(axis=1)
    for pair in zip(rows[first], rows[second], strict=True):
        # The fine line comes from the smaller tile, and the coarse line from the larger one.
        fine, coarse = sorted(pair, key=lambda row: tile_sides[row])
        if tile_sides[fine] != tile_sides[coarse]:
            is_large_type = thickness[coarse] > max(2 * thickness[fine], tile_sides[fine] / 4)
            is_kept[fine if is_large_type else coarse] = False

    rows = np.flatnonzero(is_kept)
    rows = rows[np.argsort(-columns["scores"][rows], kind="stable")]
    return detections.as_result(rows, results, max_detections)


def _side_lengths(corners: np.ndarray) -> np.ndarray:
    """Return the lengths of two adjacent sides of each rotated box, as [N, 2]."""
    return np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2)


def _pairs_on_one_line(boxes: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two row numbers of each pair of rotated boxes that overlap on one line."""
    first, second = overlapping_pairs(boxes, np.zeros(len(boxes)))
    # Rotate each pair so that its longest edge is horizontal. The points are complex numbers,
    # x + iy, so a division by a direction rotates them.
    points = corners @ np.array([1, 1j])
    edges = np.hstack([np.diff(points[first, :3]), np.diff(points[second, :3])])
    longest_edges = edges[np.arange(len(edges)), np.abs(edges).argmax(axis=1)]
    directions = np.exp(1j * np.angle(longest_edges))[:, None]
    first_points, second_points = points[first] / directions, points[second] / directions

    overlap_along = _shared_length(first_points.real, second_points.real)
    overlap_across = _shared_length(first_points.imag, second_points.imag)
    thinner = np.minimum(np.ptp(first_points.imag, axis=1), np.ptp(second_points.imag, axis=1))
    on_one_line = (overlap_along > 0) & (overlap_across > _SAME_LINE_OVERLAP * thinner)
    return first[on_one_line], second[on_one_line]


def _shared_length(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return, for each row, how far the two arrays' ranges of values overlap. A gap is negative."""
    ends = np.minimum(first.max(axis=1), second.max(axis=1))
    return ends - np.maximum(first.min(axis=1), second.min(axis=1))


def divide_long_lines(detections: Tensors, photo: np.ndarray, max_aspect: float) -> Tensors:
    """Divide each line that is over `max_aspect` times as long as it is thick, between words."""
    corners = detections["corners"]
    sides = _side_lengths(corners)
    length_limits = np.minimum(max_aspect * sides.min(axis=1), _LONGEST_PIECE_PIXELS)
    is_too_long = sides.max(axis=1) > length_limits
    if not is_too_long.any():
        return detections
    pieces_by_line = []
    for line, length_limit, too_long in zip(corners, length_limits, is_too_long, strict=True):
        pieces_by_line.append(list(_pieces(line, photo, length_limit)) if too_long else [line])
    piece_corners = np.concatenate(pieces_by_line, dtype=np.float32)
    # Each piece repeats the score, the class and the label of its line.
    rows = np.repeat(np.arange(len(corners)), [len(pieces) for pieces in pieces_by_line])
    divided = dict(detections)
    for name in ("scores", "classes", "labels"):
        divided[name] = detections[name][rows]
    divided["corners"] = piece_corners
    divided["boxes"] = boxes_around(piece_corners, photo)
    divided["count"] = np.array([len(rows)], np.int32)
    return divided


def _pieces(corners: np.ndarray, photo: np.ndarray, length_limit: float) -> Iterator[np.ndarray]:
    """Yield the corners of consecutive pieces of one line, none longer than the limit."""
    origin, right, _, below = from_top_left(corners)
    along, across = sorted((right - origin, below - origin), key=np.linalg.norm, reverse=True)
    length, thickness = float(np.linalg.norm(along)), max(int(np.linalg.norm(across)), 1)
    # This maps a distance along the line and a distance across it to the photo.
    axes = np.column_stack([along / length, across / thickness, origin])
    to_photo = np.vstack([axes, [0, 0, 1]])

    half_limit = max(int(length_limit / 2), 1)
    cuts = [0.0]
    while length - cuts[-1] > 2 * half_limit:
        # A piece is from half of the limit to the whole limit long, and ends at the widest gap
        # between words in that range.
        search_start = cuts[-1] + half_limit
        shift = np.array([[1, 0, search_start], [0, 1, 0], [0, 0, 1]])
        strip = Window(to_photo @ shift, half_limit, thickness, "perspective").cut(photo)
        cuts.append(search_start + _widest_gap(strip))
    line = Window(to_photo, int(length), thickness, "perspective")
    for start, end in pairwise([*cuts, length]):
        yield line.in_photo(box_corners(np.array([start, 0, end, thickness])))


def _widest_gap(strip: np.ndarray) -> int:
    """Return the column of a horizontal strip of text that has the least ink in and around it."""
    # A column without ink has an even brightness, whatever the colours of the text and the paper.
    ink = strip.mean(axis=2).std(axis=0)
    radius = max(len(strip) // 4, 1)
    # The nearest columns count most. What lies beyond the strip's ends is taken to be ink.
    padded = np.pad(ink, radius, constant_values=ink.max())
    return int(np.convolve(padded, np.hanning(2 * radius + 1) ** 2, "valid").argmin())
