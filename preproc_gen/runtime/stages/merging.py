"""This module merges the detections of a photo's tiles into one list.

A tile's *frame* is its rectangle in the photo. A *seam* is an edge of a frame that is not an edge
of the photo. A box that a seam cuts shows only a *part* of its object, so a box of the whole object
is preferred to it. Where no tile has such a box, the parts are joined.

Arrays of four sides are in the order left, top, right, bottom.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..operation import Tensors
from ..postprocessors.boxes import BoxPostprocessor
from ..postprocessors.suppression import probabilistic_iou
from .overlaps import area, bounding_box, connected_groups, intersection, iou, overlapping_pairs
from .windows import Window

# A box that ends this near to a seam, as a fraction of the tile, is always taken to be cut.
_AT_SEAM = 0.005
# A box that ends this near to a seam is cut if a box of another tile continues it. The next three
# values are the conditions for that.
_NEAR_SEAM = 0.1
# This fraction of the other box must lie beyond the seam.
_BEYOND_SEAM = 0.1
# The two boxes must have this IoU in the area that both tiles show.
_SAME_OBJECT_IOU = 0.6
# The other box must have at least this fraction of the first one's score.
_COMPARABLE_SCORE = 0.5

# The score of a box that is cut is multiplied by this.
_CUT_WEIGHT = 0.2
# The score of a box is multiplied by this if a smaller tile has seen its place in more detail.
_COARSE_WEIGHT = 0.5
# The IoU threshold between tiles is at most this, since two tiles see an object differently.
_MAX_IOU_THRESHOLD = 0.5
# A cut box is dropped when this fraction of it lies inside a better box.
_COVERED_FRACTION = 0.7

# These tensors describe a whole tile, and have no row for each box.
_PER_TILE_TENSORS = ("count", "geometry", "mask_grid", "truncated")
# Multiplying by this turns each side's coordinate into one that grows outward from the box.
_OUTWARD = np.array([-1, -1, 1, 1])


@dataclass(frozen=True)
class TileDetections:
    """Holds the detections of all tiles, in the photo's pixels."""

    # The result's tensors that have a row for each box. `mask_logits` has a block for each.
    columns: Tensors
    # For each box: the number of its tile, that tile's frame, and that tile's longer side.
    tile_numbers: np.ndarray
    frames: np.ndarray
    tile_sides: np.ndarray

    @classmethod
    def of(cls, results: Sequence[Tensors], windows: Sequence[Window]) -> "TileDetections":
        """Concatenate the results, of which there is one for each window."""
        names = [name for name in results[0] if name not in _PER_TILE_TENSORS]
        columns = {name: np.concatenate([result[name] for result in results]) for name in names}
        numbers = np.repeat(np.arange(len(windows)), [len(result["boxes"]) for result in results])
        frames = np.array([window.frame for window in windows])[numbers]
        return cls(columns, numbers, frames, _longer_sides(frames))

    def as_result(self, rows: np.ndarray, results: Sequence[Tensors], limit: int) -> Tensors:
        """Return the first `limit` of these rows as the result for the whole photo."""
        truncated = len(rows) > limit or any(result["truncated"][0] for result in results)
        rows = rows[:limit]
        merged = {
            name: values[rows] for name, values in self.columns.items() if name != "mask_logits"
        }
        if "mask_logits" in self.columns:
            block_ends = self.columns["mask_windows"][:, 2:].prod(axis=1).cumsum()
            blocks = np.split(self.columns["mask_logits"], block_ends[:-1])
            kept_blocks = [blocks[row] for row in rows]
            merged["mask_logits"] = np.concatenate([np.zeros(0, np.int16), *kept_blocks])
            merged["mask_grid"] = results[0]["mask_grid"]
        merged["count"] = np.array([len(rows)], np.int32)
        merged["truncated"] = np.array([truncated])
        return merged


def merge_objects(
    results: Sequence[Tensors], windows: Sequence[Window], postprocessor: BoxPostprocessor
) -> Tensors:
    """Return one result for the photo. The tiles' results must be in the photo's pixels."""
    if len(results) == 1:
        return results[0]
    detections = TileDetections.of(results, windows)
    columns = detections.columns
    groups = (
        np.zeros_like(columns["classes"]) if postprocessor.class_agnostic else columns["classes"]
    )
    tile_frames = np.array([window.frame for window in windows])
    photo_frame = bounding_box(tile_frames)

    # Lower the scores of the boxes that a seam cuts, or that a smaller tile could see better.
    seam_distances = _seam_distances(columns["boxes"], detections.frames, photo_frame)
    parts, continuations, continued_sides = _find_continuations(detections, groups, seam_distances)
    cut_sides = seam_distances <= _AT_SEAM
    np.logical_or.at(cut_sides, parts, continued_sides)
    is_cut = cut_sides.any(axis=1)
    is_coarse = _seen_in_more_detail(detections, tile_frames, photo_frame)
    weights = np.select([is_cut, is_coarse], [_CUT_WEIGHT, _COARSE_WEIGHT], 1)

    # Join the parts of an object, unless some tile has a whole box of it that will be kept.
    is_whole = ~is_cut & (columns["scores"] * weights > postprocessor.score_threshold)
    has_whole_box = np.zeros(len(is_cut), bool)
    has_whole_box[parts[is_whole[continuations]]] = True
    is_link = is_cut[continuations] & ~has_whole_box[parts] & ~has_whole_box[continuations]
    for members in connected_groups(parts[is_link], continuations[is_link]):
        # The parts make a whole object if each of its four sides is uncut in some part.
        has_all_four_sides = (~cut_sides[members]).any(axis=0).all()
        if has_all_four_sides:
            joined_row = _join_parts(columns, members)
            weights[members] = 0
            weights[joined_row] = 1
            is_cut[joined_row] = False

    columns["scores"] = (columns["scores"] * weights).astype(np.float32)
    rows = np.flatnonzero(columns["scores"] > postprocessor.score_threshold)
    rows = rows[np.argsort(-columns["scores"][rows], kind="stable")]
    iou_threshold = min(postprocessor.iou_threshold, _MAX_IOU_THRESHOLD)
    rows = _without_duplicates(columns, rows, groups, is_cut, iou_threshold)
    return detections.as_result(rows, results, postprocessor.max_detections)


def _longer_sides(frames: np.ndarray) -> np.ndarray:
    """Return the length of the longer side of each frame."""
    return (frames[:, 2:] - frames[:, :2]).max(axis=1)


def _seam_distances(boxes: np.ndarray, frames: np.ndarray, photo_frame: np.ndarray) -> np.ndarray:
    """Return how far each side of each box is from its frame's seam, as a fraction of the frame.

    The distance is infinite where the frame ends at the photo's edge, and so has no seam.
    """
    frame_sides = _longer_sides(frames)[:, None]
    return np.where(frames == photo_frame, np.inf, (frames - boxes) * _OUTWARD / frame_sides)


def _find_continuations(
    detections: TileDetections, groups: np.ndarray, seam_distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the boxes whose object goes on beyond a seam, as a box of another tile shows.

    Returns three arrays with a row for each such pair: the part, the box that continues it, and
    on which of its four sides the part is continued.
    """
    boxes, scores = detections.columns["boxes"], detections.columns["scores"]
    frames, is_near_seam = detections.frames, seam_distances <= _NEAR_SEAM
    first, second = overlapping_pairs(boxes, groups)
    # Either box of a pair may be the part that the other one continues.
    parts, others = np.concatenate([first, second]), np.concatenate([second, first])
    is_possible = is_near_seam[parts].any(axis=1)
    is_possible &= scores[others] >= _COMPARABLE_SCORE * scores[parts]
    parts, others = parts[is_possible], others[is_possible]

    other_lengths = np.tile(boxes[others, 2:] - boxes[others, :2], 2)
    beyond_seam = (boxes[others] - frames[parts]) * _OUTWARD
    sides = is_near_seam[parts] & (beyond_seam > _BEYOND_SEAM * other_lengths)
    common_view = intersection(frames[parts], frames[others])
    agreement = iou(
        intersection(boxes[parts], common_view), intersection(boxes[others], common_view)
    )
    is_continued = sides.any(axis=1) & (agreement > _SAME_OBJECT_IOU)
    return parts[is_continued], others[is_continued], sides[is_continued]


def _seen_in_more_detail(
    detections: TileDetections, tile_frames: np.ndarray, photo_frame: np.ndarray
) -> np.ndarray:
    """Return whether each box lies inside a smaller tile than its own, clear of the seams."""
    boxes = detections.columns["boxes"]
    sides = _longer_sides(tile_frames)
    is_seen = np.zeros(len(boxes), bool)
    for side in np.unique(sides):
        frames = tile_frames[sides == side]
        rows = np.flatnonzero(detections.tile_sides > side)
        # The tiles form a grid, so a box fits into a tile if it fits into a column and a row.
        fits = np.ones(len(rows), bool)
        seam_margin = _AT_SEAM * side
        # Check the left and the right side first, and then the top and the bottom.
        for start, end in ((0, 2), (1, 3)):
            # A span is the range of one column or row of tiles. Only its seams limit it.
            span_starts, span_ends = np.unique(frames[:, [start, end]], axis=0).T
            lows = np.where(span_starts > photo_frame[start], span_starts + seam_margin, -np.inf)
            highs = np.where(span_ends < photo_frame[end], span_ends - seam_margin, np.inf)
            # Of the spans that start before the box, the last one reaches furthest.
            last_span_before = np.searchsorted(lows, boxes[rows, start]) - 1
            fits &= boxes[rows, end] < highs[last_span_before]
        is_seen[rows[fits]] = True
    return is_seen


def _join_parts(columns: Tensors, members: np.ndarray) -> int:
    """Write the whole object into the row of its largest part, and return that row."""
    row = int(members[area(columns["boxes"][members]).argmax()])
    columns["scores"][row] = columns["scores"][members].mean()
    if "mask_logits" in columns:
        # A mask is stored on the grid of one tile, so the largest part stands for the object.
        return row
    columns["boxes"][row] = bounding_box(columns["boxes"][members])
    if "corners" in columns:
        columns["corners"][row] = enclosing_corners(columns["corners"][members])
    if "keypoints" in columns:
        # Each keypoint comes from the part that gives it the highest score.
        keypoints = columns["keypoints"][members]
        best_parts = keypoints[..., 2].argmax(axis=0)
        columns["keypoints"][row] = keypoints[best_parts, np.arange(len(best_parts))]
    return row


def enclosing_corners(corners: np.ndarray) -> np.ndarray:
    """Return the corners of the smallest rotated box around several, in the decoders' order."""
    return cv2.boxPoints(cv2.minAreaRect(corners.reshape(-1, 2)))[::-1]


def _without_duplicates(
    columns: Tensors, rows: np.ndarray, groups: np.ndarray, is_cut: np.ndarray, iou_threshold: float
) -> np.ndarray:
    """Apply greedy NMS to rows that are sorted best first, and return those that remain.

    A cut box is also suppressed by a better box that covers most of it.
    """
    boxes = columns["boxes"][rows]
    better, worse = overlapping_pairs(boxes, groups[rows])
    if "corners" in columns:
        boxes_xywha = _as_xywha(columns["corners"][rows])
        overlaps = probabilistic_iou(boxes_xywha[better], boxes_xywha[worse])
    else:
        overlaps = iou(boxes[better], boxes[worse])
    is_covered = area(intersection(boxes[better], boxes[worse])) > _COVERED_FRACTION * area(
        boxes[worse]
    )
    suppresses = (overlaps > iou_threshold) | (is_covered & is_cut[rows[worse]])

    is_kept = [True] * len(rows)
    # In this order, whether a box is kept is final before that box suppresses any other.
    pairs = zip(better[suppresses].tolist(), worse[suppresses].tolist(), strict=True)
    for better_index, worse_index in sorted(pairs):
        if is_kept[better_index]:
            is_kept[worse_index] = False
    return rows[np.array(is_kept, bool)]


def _as_xywha(corners: np.ndarray) -> np.ndarray:
    """Return the centre, width, height and angle of each rotated box."""
    along, across = corners[:, 1] - corners[:, 2], corners[:, 0] - corners[:, 1]
    sizes = np.linalg.norm([along, across], axis=2).T
    return np.column_stack([corners.mean(axis=1), sizes, np.arctan2(along[:, 1], along[:, 0])])
