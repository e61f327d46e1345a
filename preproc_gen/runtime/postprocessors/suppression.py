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


def _gaussian_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """ProbIoU: 1 minus the Hellinger distance. Each argument has rows x, y and the covariance."""
    x, y, xx, yy, xy = first[:, :, None]
    dx, dy = x - second[0], y - second[1]
    own = [np.maximum(each[2] * each[3] - each[4] ** 2, 0) for each in (first[:, :, None], second)]
    xx, yy, xy = (xx + second[2]) / 2, (yy + second[3]) / 2, (xy + second[4]) / 2
    spread = np.maximum(xx * yy - xy**2, 1e-12)
    apart = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / spread
    likeness = np.exp(-apart / 8) * np.sqrt(np.sqrt(own[0] * own[1]) / spread)
    return 1 - np.sqrt(np.maximum(1 - likeness, 0))


def rotated_nms(
    boxes_xywha: np.ndarray, groups: np.ndarray, threshold: float, limit: int
) -> np.ndarray:
    """As Ultralytics does it: a box that is suppressed still suppresses the weaker ones."""
    x, y, width, height, angle = boxes_xywha.T.astype(np.float64)
    along, across, cos, sin = width**2 / 12, height**2 / 12, np.cos(angle), np.sin(angle)
    table = np.array(
        [
            x,
            y,
            along * cos**2 + across * sin**2,
            along * sin**2 + across * cos**2,
            (along - across) * cos * sin,
        ]
    )
    kept = np.empty(0, np.intp)
    for start in range(0, len(groups), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(groups)))
        better = np.flatnonzero(np.isin(groups[: block[-1]], groups[block]))
        rivals = (better[:, None] < block) & (groups[better, None] == groups[block])
        overlapping = _gaussian_overlaps(table[:, better], table[:, block]) >= threshold
        kept = np.concatenate([kept, block[~(rivals & overlapping).any(axis=0)]])
        if len(kept) >= limit:
            break
    return kept[:limit]
