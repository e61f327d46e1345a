import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from model_repo_templates.postprocess import decoders, selection

IDENTITY = np.array([9999, 9999, 9999, 9999, 0, 0, 9999, 9999])


@given(st.integers(0, 700), st.integers(1, 5), st.sampled_from([0.1, 0.45, 0.7]), st.booleans())
def test_nms_equals_opencvs(count, class_count, iou, agnostic):
    chance = np.random.default_rng(count)
    xywh = chance.uniform(5, 200, (count, 4)).astype(np.float32)
    scores = (chance.permutation(count).astype(np.float32) + 1) / 1000
    classes = chance.integers(0, class_count, count)
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    candidates = decoders.Candidates(xyxy, scores, classes, "canvas", True)
    wanted = (
        cv2.dnn.NMSBoxesBatched(xywh, scores, classes * (not agnostic), 0, iou) if count else []
    )
    kept = selection.select(candidates, IDENTITY, iou, agnostic, 300)[1]
    assert kept.tolist() == scores[list(wanted)][:300].tolist()


def test_boxes_go_back_through_the_whole_number_padding_and_are_clipped():
    geometry = np.array([1571, 3775, 533, 1280, 373, 0, 1280, 1280])
    boxes = np.array([[0, 373, 1280, 906], [-5, 0, 640, 1280]], np.float32)
    candidates = decoders.Candidates(boxes, np.array([0.9, 0.8]), np.zeros(2), "canvas", False)
    mapped = selection.select(candidates, geometry, 0.5, False, 9)[0]
    np.testing.assert_allclose(mapped, [[0, 0, 3775, 1571], [0, 0, 1887.5, 1571]])
