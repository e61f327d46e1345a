"""These tests check how a detector's boxes are selected and mapped back to the source image."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.decoding import decoded

# With this geometry, mapping a box back to the source image does not change it.
IDENTITY = [9999, 9999, 9999, 9999, 0, 0, 9999, 9999]


@given(st.integers(0, 700), st.integers(1, 5), st.sampled_from([0.1, 0.45, 0.7]), st.booleans())
def test_nms_equals_opencvs(count, class_count, iou, agnostic):
    random = np.random.default_rng(count)
    xywh = random.uniform(5, 200, (count, 4)).astype(np.float32)
    scores = (random.permutation(count).astype(np.float32) + 1) / 1000
    classes = random.integers(0, class_count, count)
    probabilities = np.eye(class_count)[classes] * scores[:, None]
    columns = np.hstack([xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:], probabilities]).T
    nms_classes = np.zeros_like(classes) if agnostic else classes
    expected = cv2.dnn.NMSBoxesBatched(xywh, scores, nms_classes, 0, iou) if count else []
    settings = {"score_threshold": 0, "iou_threshold": iou, "class_agnostic": agnostic}
    kept = decoded("yolov8", {"predictions": columns}, IDENTITY, **settings)["scores"]
    assert kept.tolist() == scores[list(expected)][:300].tolist()


def test_boxes_go_back_through_the_whole_number_padding_and_are_clipped():
    geometry = [1571, 3775, 533, 1280, 373, 0, 1280, 1280]
    rows = [[0, 373, 1280, 906, 0.9, 0], [-5, 0, 640, 1280, 0.8, 0]]
    mapped = decoded("end2end", {"predictions": rows}, geometry)["boxes"]
    np.testing.assert_allclose(mapped, [[0, 0, 3775, 1571], [0, 0, 1887.5, 1571]])
