"""These tests merge the detections of tiles, with an ideal detector in place of a network."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preproc_gen.models.result_kinds.kind import postprocessor_of
from preproc_gen.runtime.stages import overlaps
from preproc_gen.runtime.stages.lines import merge_lines
from preproc_gen.runtime.stages.merging import merge_objects
from preproc_gen.runtime.stages.tiles import Tiling
from preproc_gen.runtime.stages.windows import box_corners
from preproc_gen.spec.network import Network

POSTPROCESSOR = postprocessor_of(Network(path="", decoder="yolov8", max_detections=100_000))


def visible_parts(objects, window, shortfall=0):
    """Return the result of a detector whose boxes stop `shortfall` pixels short of what it sees."""
    boxes = overlaps.intersection(np.float32(objects), np.float32(window.frame))
    boxes += np.float32([1, 1, -1, -1]) * shortfall
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2] >= 3).all(axis=1)]
    return {
        "boxes": boxes,
        "scores": np.full(len(boxes), 0.9, np.float32),
        "classes": np.zeros(len(boxes), np.int32),
        "truncated": np.array([False]),
    }


def tiles(width, height, larger=True):
    """Return the windows of a photo that is divided into tiles of 256 pixels."""
    return Tiling(256, 0.2, larger, 100_000, pages=False).windows(width, height)


@pytest.mark.parametrize("larger", [True, False])
@pytest.mark.parametrize("shortfall", [0, 2, 10])
@pytest.mark.parametrize(
    ("box", "size"),
    [
        ((60, 80, 340, 180), (400, 256)),
        ((80, 60, 180, 340), (256, 400)),
        ((60, 60, 340, 340), (400, 400)),
        ((30, 80, 830, 180), (870, 256)),
    ],
    ids=["across", "down", "four tiles", "a row of tiles"],
)
def test_an_object_across_seams_is_one_whole_box(box, size, shortfall, larger):
    windows = tiles(*size, larger)
    results = [visible_parts([box], window, shortfall) for window in windows]
    merged = merge_objects(results, windows, POSTPROCESSOR)
    assert merged["boxes"] == pytest.approx(np.array([box]), abs=shortfall)
    assert merged["scores"] == pytest.approx([0.9])


@pytest.mark.parametrize("larger", [True, False])
def test_neighbours_at_a_seam_stay_apart(larger):
    objects = [(100, 50, 250, 100), (252, 50, 390, 100), (100, 104, 300, 150)]
    windows = tiles(400, 256, larger)
    results = [visible_parts(objects, window) for window in windows]
    merged = merge_objects(results, windows, POSTPROCESSOR)
    assert sorted(map(tuple, merged["boxes"].tolist())) == sorted(objects)


def test_joined_parts_keep_the_best_view_of_each_keypoint():
    windows = tiles(400, 256, larger=False)
    left, right = (visible_parts([(60, 80, 340, 180)], window) for window in windows)
    left["keypoints"] = np.float32([[[70, 100, 0.9], [255, 100, 0.1]]])
    right["keypoints"] = np.float32([[[145, 100, 0.1], [330, 100, 0.8]]])
    merged = merge_objects([left, right], windows, POSTPROCESSOR)
    assert merged["keypoints"][..., 0].tolist() == [[70, 330]]


def test_a_crowd_is_merged_without_comparing_all_pairs(monkeypatch):
    starts = np.mgrid[4:2000:16, 4:2000:16].reshape(2, -1).T
    objects, windows = np.hstack([starts, starts + 6]), tiles(2010, 2010, larger=False)
    results = [visible_parts(objects, window) for window in windows]
    touch, comparisons = overlaps._touch, []

    def counting_touch(first, second):
        touching = touch(first, second)
        comparisons.append(touching.size)
        return touching

    monkeypatch.setattr(overlaps, "_touch", counting_touch)
    assert merge_objects(results, windows, POSTPROCESSOR)["count"] == len(objects) == 15_625
    assert sum(comparisons) < len(objects) ** 2 / 10


@given(st.integers(0, 400), st.integers(0, 999))
def test_overlapping_pairs_equal_those_of_a_full_comparison(count, seed):
    rng = np.random.default_rng(seed)
    starts, groups = rng.uniform(0, 500, (count, 2)), rng.integers(0, 2, count)
    boxes = np.hstack([starts, starts + rng.exponential(30, (count, 2))])
    is_pair = (overlaps.iou(boxes[:, None], boxes) > 0) & (groups[:, None] == groups)
    expected = np.argwhere(np.triu(is_pair, 1)).tolist()
    assert sorted(np.column_stack(overlaps.overlapping_pairs(boxes, groups)).tolist()) == expected


@pytest.mark.parametrize("larger", [True, False])
@pytest.mark.parametrize("degrees", [0, 3])
def test_the_pieces_of_a_line_are_joined_and_its_neighbour_stays_apart(degrees, larger):
    lines, windows = [(20, 100, 850, 112), (20, 114, 500, 126)], tiles(870, 256, larger)
    rotation = cv2.getRotationMatrix2D((435, 110), degrees, 1)
    results = [visible_parts(lines, window) for window in windows]
    for result in results:
        corners = result["corners"] = cv2.transform(box_corners(result["boxes"]), rotation)
        result["boxes"] = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    merged = merge_lines(results, windows, max_detections=10)
    sides = np.linalg.norm(np.diff(merged["corners"][:, :3], axis=1), axis=2)
    assert np.sort(sides, axis=None) == pytest.approx([12, 12, 480, 830], abs=0.1)
