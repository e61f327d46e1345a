"""This module implements non-maximum suppression (NMS), for upright and for rotated boxes."""

import numpy as np

# Boxes are compared a block at a time, which keeps the loops in NumPy and the matrices in cache.
_BLOCK_SIZE = 128


def nms(boxes_xyxy: np.ndarray, groups: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    """Return the indices of up to `limit` boxes that greedy NMS keeps.

    The boxes are sorted best first. A box suppresses only boxes of its own group.
    """
    x1, y1, x2, y2 = boxes_xyxy.T
    table = np.array([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), groups], np.float32)
    kept = np.empty(0, np.intp)
    for start in range(0, len(groups), _BLOCK_SIZE):
        block = np.arange(start, min(start + _BLOCK_SIZE, len(groups)))
        # First compare the block with the boxes that earlier blocks have kept.
        suppressed_by_earlier = _exceeds_iou(table.take(kept, 1), table.take(block, 1), threshold)
        block = block[~suppressed_by_earlier.any(axis=0)]
        # Then compare the rest with one another. Only a better box can suppress a worse one.
        candidates = table.take(block, 1)
        suppresses = np.triu(_exceeds_iou(candidates, candidates, threshold), 1)
        is_kept = np.ones(len(block), bool)
        for index in np.flatnonzero(suppresses.any(axis=1)):
            if is_kept[index]:
                is_kept[suppresses[index]] = False
        kept = np.concatenate([kept, block[is_kept]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def _exceeds_iou(first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
    """Return a matrix of which pairs of boxes are in one group and exceed the IoU threshold.

    Each argument has a column for each box, and the rows x1, y1, x2, y2, area and group.
    """
    x1, y1, x2, y2, area, group = first[:, :, None]
    other_x1, other_y1, other_x2, other_y2, other_area, other_group = second
    width = np.minimum(x2, other_x2) - np.maximum(x1, other_x1)
    height = np.minimum(y2, other_y2) - np.maximum(y1, other_y1)
    shared = np.maximum(width, 0, out=width) * np.maximum(height, 0, out=height)
    # This is shared / (area + other_area - shared) > threshold, without the division.
    exceeds = shared * np.float32(1 + threshold) > (area + other_area) * np.float32(threshold)
    return exceeds & (group == other_group)


def rotated_nms(
    boxes_xywha: np.ndarray, groups: np.ndarray, threshold: float, limit: int
) -> np.ndarray:
    """Return the indices of up to `limit` rotated boxes that NMS keeps.

    The boxes are sorted best first. As in Ultralytics, a suppressed box still suppresses others.
    """
    kept = np.empty(0, np.intp)
    for start in range(0, len(groups), _BLOCK_SIZE):
        block = np.arange(start, min(start + _BLOCK_SIZE, len(groups)))
        # Only an earlier box whose group occurs in the block can suppress any of the block.
        earlier = np.flatnonzero(np.isin(groups[: block[-1]], groups[block]))
        may_suppress = (earlier[:, None] < block) & (groups[earlier, None] == groups[block])
        overlaps = probabilistic_iou(boxes_xywha[earlier, None], boxes_xywha[block])
        is_suppressed = (may_suppress & (overlaps >= threshold)).any(axis=0)
        kept = np.concatenate([kept, block[~is_suppressed]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def probabilistic_iou(first_xywha: np.ndarray, second_xywha: np.ndarray) -> np.ndarray:
    """Return the ProbIoU of each pair of rotated boxes. The arguments are broadcast.

    Each box stands for a Gaussian, and ProbIoU is 1 minus the Hellinger distance of the two.
    """
    x1, y1, xx1, yy1, xy1 = _as_gaussian(first_xywha)
    x2, y2, xx2, yy2, xy2 = _as_gaussian(second_xywha)
    determinants = np.maximum(xx1 * yy1 - xy1**2, 0) * np.maximum(xx2 * yy2 - xy2**2, 0)
    xx, yy, xy = (xx1 + xx2) / 2, (yy1 + yy2) / 2, (xy1 + xy2) / 2
    mean_determinant = np.maximum(xx * yy - xy**2, 1e-12)
    dx, dy = x1 - x2, y1 - y2
    squared_distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / mean_determinant
    bhattacharyya = np.exp(-squared_distance / 8) * np.sqrt(
        np.sqrt(determinants) / mean_determinant
    )
    return 1 - np.sqrt(np.maximum(1 - bhattacharyya, 0))


def _as_gaussian(boxes_xywha: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the mean x and y, and the covariances xx, yy and xy, of the points in each box."""
    x, y, width, height, angle = np.moveaxis(boxes_xywha.astype(np.float64), -1, 0)
    # Points that are spread evenly over a length L have the variance L**2 / 12.
    along, across = width**2 / 12, height**2 / 12
    cos, sin = np.cos(angle), np.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return x, y, xx, yy, (along - across) * cos * sin
