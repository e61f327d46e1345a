"""A large photo as overlapping tiles, and their detections as one list.

Tiles also come at twice the size, four times and so on, up to the whole photo. So an object that is
too large for the overlap is still seen whole somewhere, with its mask or its points.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from ..postprocessors.boxes import BoxPostprocessor
from ..postprocessors.suppression import nms, rotated_nms
from ..refusals import Refused
from .windows import Window

# How near to a tile's inner edge a box counts as cut, as a share of the tile.
_NEAR_EDGE = 0.005
# What is left of the score of a box that is cut, and so shows only part of its object.
_CUT_WEIGHT = 0.2
# And of a box that smaller tiles have seen whole, and in more detail.
_COARSE_WEIGHT = 0.5
# A cut box is dropped when this much of it lies in a whole one.
_COVERED = 0.7


@dataclass(frozen=True)
class Tiling:
    size: int
    overlap: float
    larger: bool
    max_tiles: int

    def windows(self, width: int, height: int) -> list[Window]:
        """The smallest first. The last of a row is moved back to end at the edge."""
        found, side = list[Window](), self.size
        while True:
            step = max(side - round(side * self.overlap), 1)
            lefts, tops = (
                [*range(0, length - side, step), max(length - side, 0)]
                for length in (width, height)
            )
            if len(found) + len(lefts) * len(tops) > self.max_tiles:
                raise Refused(
                    f"it is {width}x{height}, which makes over {self.max_tiles} tiles; shrink it, "
                    "or raise tiles.size or tiles.max_tiles"
                )
            found += [
                Window.of_rectangle(left, top, min(left + side, width), min(top + side, height))
                for top in tops
                for left in lefts
            ]
            if side >= max(width, height) or not self.larger:
                return found
            side *= 2


def merged(
    answers: Sequence[Tensors], windows: Sequence[Window], postprocessor: BoxPostprocessor
) -> Tensors:
    """The answers are in the photo's pixels already."""
    if len(answers) == 1:
        return answers[0]
    per_box = [
        name for name in answers[0] if name not in ("count", "geometry", "mask_grid", "truncated")
    ]
    found = {name: np.concatenate([each[name] for each in answers]) for name in per_box}
    frames = np.array(
        [[*each.origin, *np.add(each.origin, (each.width, each.height))] for each in windows]
    )
    own = np.repeat(np.arange(len(windows)), [len(each["boxes"]) for each in answers])
    boxes, groups = found["boxes"], found["classes"] * (not postprocessor.class_agnostic)
    sides = (frames[:, 2:] - frames[:, :2]).max(axis=1)

    photo_size, own_sides = frames[:, 2:].max(axis=0), sides[own]
    is_cut = _is_cut(boxes, frames[own], photo_size)
    is_coarse = np.zeros(len(boxes), bool)
    for frame, side in zip(frames, sides, strict=True):
        is_coarse |= (side < own_sides) & ~_is_cut(boxes, frame[None], photo_size)
    scores = found["scores"] * np.select([is_cut, is_coarse], [_CUT_WEIGHT, _COARSE_WEIGHT], 1)
    found["scores"] = scores.astype(np.float32)

    rows = np.flatnonzero(found["scores"] > postprocessor.score_threshold)
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    rows = rows[_distinct(found, rows, groups, postprocessor)]
    rows = rows[~_is_part(boxes[rows], is_cut[rows], groups[rows])]
    truncated = len(rows) > postprocessor.max_detections or any(a["truncated"][0] for a in answers)
    return (
        _taken(found, rows[: postprocessor.max_detections])
        | {"truncated": np.array([truncated])}
        | {name: answers[0][name] for name in answers[0] if name == "mask_grid"}
    )


def _is_cut(boxes: np.ndarray, frames: np.ndarray, photo_size: np.ndarray) -> np.ndarray:
    """Whether each box reaches an edge of its frame that is not the photo's."""
    near = _NEAR_EDGE * (frames[:, 2:] - frames[:, :2]).max(axis=1, keepdims=True)
    at_start = (boxes[:, :2] <= frames[:, :2] + near) & (frames[:, :2] > 0)
    at_end = (boxes[:, 2:] >= frames[:, 2:] - near) & (frames[:, 2:] < photo_size)
    return (at_start | at_end).any(axis=1)


def _distinct(
    found: Tensors, rows: np.ndarray, groups: np.ndarray, postprocessor: BoxPostprocessor
) -> np.ndarray:
    threshold, limit = min(postprocessor.iou_threshold, 0.5), 2 * postprocessor.max_detections
    if "corners" not in found:
        return nms(found["boxes"][rows], groups[rows], threshold, limit)
    corners = found["corners"][rows]
    along, across = corners[:, 1] - corners[:, 2], corners[:, 0] - corners[:, 1]
    sizes = np.linalg.norm([along, across], axis=2).T
    rotated = np.column_stack([corners.mean(axis=1), sizes, np.arctan2(along[:, 1], along[:, 0])])
    return rotated_nms(rotated, groups[rows], threshold, limit)


def _is_part(boxes: np.ndarray, is_cut: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Whether each is cut, and lies in a better box of its class. They come best first."""
    is_part = np.zeros(len(boxes), bool)
    for index in np.flatnonzero(is_cut):
        box, better = boxes[index], boxes[:index][groups[:index] == groups[index]]
        shared = np.minimum(better[:, 2:], box[2:]) - np.maximum(better[:, :2], box[:2])
        is_part[index] = (shared.clip(0).prod(axis=1) > _COVERED * (box[2:] - box[:2]).prod()).any()
    return is_part


def _taken(found: Tensors, rows: np.ndarray) -> Tensors:
    kept = {name: values[rows] for name, values in found.items() if name != "mask_logits"}
    if "mask_logits" in found:
        ends = found["mask_windows"][:, 2:].prod(axis=1).cumsum()
        blocks = np.split(found["mask_logits"], ends[:-1])
        kept["mask_logits"] = np.concatenate(
            [np.zeros(0, np.int16), *(blocks[row] for row in rows)]
        )
    return kept | {"count": np.array([len(rows)], np.int32)}
