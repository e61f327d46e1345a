"""Non-maximum suppression."""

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
