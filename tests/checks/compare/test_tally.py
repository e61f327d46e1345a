"""Each kind of result agrees with a slightly rounded copy, and disagrees with a planted fault."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preproc_gen.checks.compare.tally import Tally
from preproc_gen.protocol.geometry import from_output
from preproc_gen.protocol.masks import PackedMask
from preproc_gen.protocol.results import (
    Classification,
    ClassMap,
    DepthMap,
    Detections,
    Pose,
    Preprocessed,
    Text,
)

GEOMETRY = from_output(np.array([64, 64, 64, 64, 0, 0, 64, 64]), None)
BOXES = np.float32([[0, 0, 32, 32], [32, 32, 64, 64]])
POINTS = np.float32([[4, 4, 0.9], [28, 6, 0.8], [16, 28, 0.7], [30, 30, 0.01]])
RAMP = np.linspace(10, 11, 64 * 64, dtype=np.float32).reshape(64, 64)


def agreement(*pairs, multi_label=()):
    """Return the agreement of each part, over pairs of a baseline's and a candidate's result."""
    tally = Tally(multi_label)
    for baseline, candidate in pairs:
        tally.add(baseline, candidate)
    return {part.title: part.agreement for part in tally.parts()}


def detections(boxes=BOXES, **fields):
    count = len(boxes)
    plain = Detections(boxes, np.full(count, 0.9), np.zeros(count, int), ["0"] * count, GEOMETRY)
    return replace(plain, **fields)


def masks(logits):
    return [PackedMask(np.float32(logits), (0, 0), (64, 64), box, GEOMETRY) for box in BOXES]


def rotated(angle):
    return np.stack([cv2.boxPoints(((x, x), (40, 6), angle)) for x in (16, 48)])


def classes(numbers, scores):
    return Classification(np.float32(scores), np.array(numbers), list(map(str, numbers)))


def text(*lines):
    return Text(list(lines), np.ones(len(lines)), np.zeros((len(lines), 4, 2)))


def class_map(object_class, start=0):
    values = np.zeros((64, 64), np.int16)
    values[start : start + 10, :10] = object_class
    return ClassMap(values, {}, GEOMETRY)


def pixels(values):
    return Preprocessed(values, GEOMETRY, None, "chw")


def detector_output(score_gain):
    """Return a detector's raw output, in which the coordinates are far larger than the scores."""
    values = np.random.default_rng(0).random((6, 100), np.float32)
    return {"out": values * np.float32([640] * 4 + [score_gain] * 2)[:, None]}


TRIANGLES = np.triu(np.ones((64, 64))) - 0.5
CAT, DOG = classes([0, 1], [0.9, 0.1]), classes([1, 0], [0.9, 0.1])
# The part, the baseline's result, a copy that agrees, and one with a fault in that part.
CASES = [
    ("boxes", detections(), detections(BOXES + 1), detections(BOXES + 14)),
    ("boxes", detections(), detections(BOXES[::-1]), detections(classes=np.ones(2, int))),
    ("boxes", detections(), detections(), detections(BOXES[:0])),
    ("boxes", detections(), detections(), detections(np.tile(BOXES, (3, 1)))),
    (
        "scores",
        detections(),
        detections(scores=np.full(2, 0.8)),
        detections(scores=np.full(2, 0.3)),
    ),
    (
        "masks",
        detections(packed_masks=masks(TRIANGLES)),
        detections(packed_masks=masks(np.roll(TRIANGLES, 1, axis=1))),
        detections(packed_masks=masks(np.ones((64, 64)))),
    ),
    (
        "rotated boxes",
        detections(corners=rotated(45)),
        detections(corners=np.roll(rotated(45.5), 1, axis=1)),
        detections(corners=rotated(-45)),
    ),
    (
        "keypoints",
        detections(keypoints=np.stack([POINTS] * 2)),
        detections(keypoints=np.stack([POINTS + np.float32([1, 1, 0])] * 2)),
        detections(keypoints=np.stack([POINTS[[1, 2, 0, 3]]] * 2)),
    ),
    (
        "keypoints",
        Pose(POINTS),
        Pose(np.vstack([POINTS[:3], [[0, 0, 0.02]]])),
        Pose(POINTS * [1, 1, 0.1]),
    ),
    ("classes", CAT, classes([0, 2], [0.8, 0.2]), DOG),
    ("scores", CAT, CAT, classes([0, 1], [0.001, 0.001])),
    ("vectors", np.float32([1, 2, 3]), np.float32([1, 2, 3.1]), np.float32([3, -2, 1])),
    ("vectors", np.float32([1, 2, 3]), np.float32([1, 2, 3]), np.float32([1, 2, 3, 4])),
    ("vectors", np.float32([1, 2, 3]), np.float32([1, 2, 3]), np.float32([10, 20, 30])),
    ("class map pixels", class_map(1), class_map(1), class_map(0)),
    ("class map pixels", class_map(1), class_map(1), class_map(1, start=30)),
    (
        "depth maps",
        DepthMap(RAMP, GEOMETRY),
        DepthMap(RAMP.astype(np.float16), GEOMETRY),
        DepthMap(np.full_like(RAMP, RAMP.mean()), GEOMETRY),
    ),
    ("words", text("total due 57"), text("total", "due 57"), text("tota1 dve 57")),
    ("words", text("今天天气好"), text("今天", "天气好"), text("令夭夫汽好")),
    ("output 'out'", detector_output(1), detector_output(1.01), detector_output(0)),
    ("output 'ids'", {"ids": np.arange(9)}, {"ids": np.arange(9)}, {"ids": np.arange(9) + 1}),
    ("pixels", pixels(RAMP), pixels(RAMP + 0.001), pixels(RAMP[::-1])),
    ("pixels", pixels(RAMP), pixels(RAMP), pixels(RAMP[:32])),
    (
        "kind.classes",
        detections(stages={"kind": [CAT, DOG]}),
        detections(BOXES[::-1], stages={"kind": [DOG, CAT]}),
        detections(stages={"kind": [DOG, CAT]}),
    ),
    (
        "kind.regions",
        detections(stages={"kind": [CAT, None]}),
        detections(stages={"kind": [CAT, None]}),
        detections(stages={"kind": [None, None]}),
    ),
    (
        "plate.words",
        *(
            detections(stages={"car": [detections(stages={"plate": [text(plate)] * 2})] * 2})
            for plate in ("AB 12", "AB 12", "A8 l2")
        ),
    ),
]


@pytest.mark.parametrize(
    ("part", "baseline", "rounded", "faulty"), CASES, ids=[case[0] for case in CASES]
)
def test_a_rounded_copy_agrees_and_a_fault_does_not(part, baseline, rounded, faulty):
    good = agreement((baseline, rounded))
    assert part in good and set(good.values()) == {1}
    assert agreement((baseline, faulty))[part] < 0.5


@pytest.mark.parametrize(
    "empty",
    [
        detections(BOXES[:0]),
        text(),
        class_map(0),
        np.zeros(3),
        DepthMap(np.zeros((4, 4)), GEOMETRY),
        {"out": np.zeros(3), "geometry": np.arange(8)},
    ],
    ids=lambda result: type(result).__name__,
)
def test_two_empty_results_are_no_evidence(empty):
    assert agreement((empty, empty)) == {}


def test_a_model_that_gives_every_photo_the_average_vector_disagrees():
    vectors = 1 + 0.2 * np.random.default_rng(0).standard_normal((10, 64))
    average = vectors.mean(axis=0)
    cosines = vectors @ average / np.linalg.norm(vectors, axis=1) / np.linalg.norm(average)
    assert cosines.min() > 0.95
    assert agreement(*((vector, average) for vector in vectors)) == {"vectors": 0}
    assert agreement(*((vector, vector.astype(np.float16)) for vector in vectors)) == {"vectors": 1}


def test_a_multi_label_classifier_is_judged_on_every_class_that_it_reports():
    pair = classes([0, 1, 2], [0.9, 0.8, 0.7]), classes([0, 1, 2], [0.9, 0.1, 0.1])
    assert agreement(pair)["classes"] == 1
    assert agreement(pair, multi_label=[""])["classes"] == pytest.approx(1 / 3)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 20), st.integers(0, 20))
def test_the_agreement_of_boxes_is_the_share_that_was_kept_in_any_order(seed, total, kept):
    random = np.random.default_rng(seed)
    corners = 100 * np.arange(total)[:, None] + random.uniform(0, 20, (total, 2))
    boxes = np.hstack([corners, corners + random.uniform(1, 50, (total, 2))])
    subset = random.permutation(boxes)[:kept]
    for pair in [(boxes, subset), (subset, boxes)]:
        assert agreement(map(detections, pair))["boxes"] == len(subset) / total
