"""From candidates to an image's detections: suppression, then back to the source's pixels."""

from typing import Any

import numpy as np

# Comparing a block of boxes at a time keeps the work in numpy and the matrices in cache.
_BLOCK = 128


def _overlaps(first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
    """Which pairs pass the IoU threshold. Each argument has rows x1, y1, x2, y2, area, group."""
    first = first[:, :, None]
    width = np.minimum(first[2], second[2]) - np.maximum(first[0], second[0])
    height = np.minimum(first[3], second[3]) - np.maximum(first[1], second[1])
    shared = np.maximum(width, 0, out=width) * np.maximum(height, 0, out=height)
    # shared / (both - shared) > threshold, without the division.
    passing = shared * np.float32(1 + threshold) > (first[4] + second[4]) * np.float32(threshold)
    return passing & (first[5] == second[5])


def nms(boxes_xyxy: np.ndarray, groups: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    """Greedy suppression within each group, of boxes sorted best first. Returns those kept."""
    x1, y1, x2, y2 = boxes_xyxy.T
    table = np.array([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), groups], np.float32)
    kept = np.empty(0, np.intp)
    for start in range(0, len(groups), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(groups)))
        block = block[~_overlaps(table.take(kept, 1), table.take(block, 1), threshold).any(axis=0)]
        candidates = table.take(block, 1)
        suppresses = np.triu(_overlaps(candidates, candidates, threshold), 1)
        alive = np.ones(len(block), bool)
        for index in np.flatnonzero(suppresses.any(axis=1)):
            if alive[index]:
                alive[suppresses[index]] = False
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def _to_source(boxes_xyxy: np.ndarray, space: str, geometry: np.ndarray) -> np.ndarray:
    source, resized, offset = (np.tile(geometry[at : at + 2][::-1], 2) for at in (0, 2, 4))
    if space == "content":
        # Under a crop, the network saw only part of the resized image.
        visible = np.minimum(resized, np.tile(geometry[6:8][::-1], 2))
        boxes_xyxy = boxes_xyxy * visible + np.maximum(offset, 0)
    if space != "source":
        # The whole-number padding and one scale for each axis, not the ideal ratio.
        boxes_xyxy = (boxes_xyxy - offset) * (source / resized)
    return np.clip(boxes_xyxy, 0, source).astype(np.float32)


def select(
    candidates: Any, geometry: np.ndarray, iou_threshold: float, class_agnostic: bool, limit: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes, scores and classes, best first."""
    boxes, scores, classes, space, needs_nms = candidates
    order = np.argsort(-scores, kind="stable")
    if needs_nms:
        groups = np.zeros(len(order)) if class_agnostic else classes[order]
        order = order[nms(boxes[order], groups, iou_threshold, limit)]
    order = order[:limit]
    return (
        _to_source(boxes[order], space, geometry),
        scores[order].astype(np.float32),
        classes[order].astype(np.int32),
    )
