"""This module finds the boxes that overlap, without comparing every box with every other."""

from collections.abc import Iterator

import numpy as np

# The most boxes in one cluster. NumPy compares a cluster with its neighbours in one call.
_CLUSTER_SIZE = 128


def overlapping_pairs(boxes_xyxy: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two row numbers of every pair of boxes that touch and are in the same group.

    Each pair appears once, with its lower row number first. The boxes are divided into clusters of
    neighbours, and only clusters that touch are compared. So the time grows with the number of
    boxes and pairs, and not with the square of the number of boxes.
    """
    clusters = list(_clusters(boxes_xyxy, np.arange(len(boxes_xyxy))))
    bounds = np.array([bounding_box(boxes_xyxy[rows]) for rows in clusters])
    firsts, seconds = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
    for rows, cluster_bounds in zip(clusters, bounds, strict=True):
        near_clusters = np.flatnonzero(_touch(bounds, cluster_bounds))
        neighbours = np.concatenate([clusters[index] for index in near_clusters])
        neighbours = neighbours[_touch(boxes_xyxy[neighbours], cluster_bounds)]
        is_pair = (rows[:, None] < neighbours) & (groups[rows, None] == groups[neighbours])
        is_pair &= _touch(boxes_xyxy[rows, None], boxes_xyxy[neighbours])
        in_rows, in_neighbours = np.nonzero(is_pair)
        firsts.append(rows[in_rows])
        seconds.append(neighbours[in_neighbours])
    return np.concatenate(firsts), np.concatenate(seconds)


def connected_groups(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Return each set of rows that the pairs link together, directly or through other rows."""
    # All rows of one group share one list.
    group_of: dict[int, list[int]] = {}
    for row, other_row in zip(first.tolist(), second.tolist(), strict=True):
        group = group_of.setdefault(row, [row])
        other_group = group_of.setdefault(other_row, [other_row])
        if group is not other_group:
            smaller, larger = sorted((group, other_group), key=len)
            larger += smaller
            group_of.update(dict.fromkeys(smaller, larger))
    # Each group is taken once, under its first row.
    return [np.sort(group) for row, group in group_of.items() if row == group[0]]


def bounding_box(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return the smallest box that contains all of these boxes."""
    return np.concatenate([boxes_xyxy[:, :2].min(axis=0), boxes_xyxy[:, 2:].max(axis=0)])


def intersection(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """Return the common part of each pair of boxes. It has no area where they are apart."""
    starts = np.maximum(first_xyxy[..., :2], second_xyxy[..., :2])
    ends = np.minimum(first_xyxy[..., 2:], second_xyxy[..., 2:])
    return np.concatenate([starts, np.maximum(ends, starts)], axis=-1)


def area(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return the area of each box."""
    return (boxes_xyxy[..., 2] - boxes_xyxy[..., 0]) * (boxes_xyxy[..., 3] - boxes_xyxy[..., 1])


def iou(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each pair of boxes."""
    shared = area(intersection(first_xyxy, second_xyxy))
    return shared / np.maximum(area(first_xyxy) + area(second_xyxy) - shared, 1e-9)


def _clusters(boxes_xyxy: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the leaves of a k-d tree over the four coordinates of these rows' boxes."""
    if len(rows) > _CLUSTER_SIZE:
        widest_axis = np.ptp(boxes_xyxy[rows], axis=0).argmax()
        for half in np.array_split(rows[np.argsort(boxes_xyxy[rows, widest_axis])], 2):
            yield from _clusters(boxes_xyxy, half)
    elif len(rows):
        yield rows


def _touch(first_xyxy: np.ndarray, second_xyxy: np.ndarray) -> np.ndarray:
    """Return whether each pair of boxes has a point in common."""
    return (
        (first_xyxy[..., 0] <= second_xyxy[..., 2])
        & (second_xyxy[..., 0] <= first_xyxy[..., 2])
        & (first_xyxy[..., 1] <= second_xyxy[..., 3])
        & (second_xyxy[..., 1] <= first_xyxy[..., 3])
    )
