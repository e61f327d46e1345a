"""These tests compare masks, keypoints and rotated boxes with OpenCV and pycocotools."""

import cv2
import numpy as np
import pycocotools.mask
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preproc_gen.checks.agreement.boxes import detection_agreement
from preproc_gen.checks.evaluate.coco_format import run_lengths
from preproc_gen.protocol.replies import detections_in
from tests.support.decoding import decoded

# A 256x128 photo lies on a 64x64 canvas, from row 16 to row 48.
GEOMETRY = [128, 256, 32, 64, 16, 0, 64, 64]
FORMS = ["yolov8", "end2end"]


def decode(
    form, task, boxes_xyxy, extras, geometry=GEOMETRY, scores=None, prototypes=None, **settings
):
    """Return the result for these boxes, which are of class 1 out of 2 and come best first."""
    boxes, count = np.array(boxes_xyxy, float), len(boxes_xyxy)
    scores = np.linspace(0.9, 0.5, count) if scores is None else scores
    if form == "yolov8" or task == "obb":
        boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    score_columns = [scores, np.ones(count)] if form == "end2end" else [np.zeros(count), scores]
    table = np.column_stack([boxes, *score_columns, np.reshape(extras, (count, -1))])
    outputs = {"predictions": table if form == "end2end" else table.T}
    if prototypes is not None:
        outputs["prototypes"] = prototypes
    return decoded(f"{form}_{task}", outputs, geometry, **settings)


def random_masks(form, seed, count=6):
    """Return the result for random boxes and masks, with the boxes and the masks' logits."""
    random = np.random.default_rng(seed)
    corners = random.uniform((-4, 12), (60, 44), (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(0.1, 40, (count, 2))])
    boxes[0] = 0, 16, 64, 48
    prototypes, coefficients = random.normal(size=(3, 16, 16)), random.normal(size=(count, 3))
    detections = decode(form, "seg", boxes, coefficients, prototypes=prototypes, iou_threshold=1)
    return detections, boxes, np.einsum("nc,cyx->nyx", coefficients, prototypes)


@given(st.sampled_from(FORMS), st.integers(0, 999))
def test_masks_equal_opencvs_resize_and_empty_ones_are_dropped(form, seed):
    outputs, boxes, logits = random_masks(form, seed)
    rows, columns = np.indices((128, 256))
    x1, y1, x2, y2 = ((boxes - [0, 16, 0, 16]) * 4).T[..., None, None]
    resized = np.array([cv2.resize(item[4:12], (256, 128)) for item in logits])
    expected = (resized > 0) & (x1 <= columns) & (columns < x2) & (y1 <= rows) & (rows < y2)
    is_kept = expected.any(axis=(1, 2))
    resized, expected = resized[is_kept], expected[is_kept]
    detections = detections_in(outputs)
    assert (detections.masks.dtype, detections.masks.shape) == (bool, expected.shape)
    # The logits travel in 16 bits, so only a pixel within half a step of zero may differ.
    half_step = np.abs(logits).max() / 32767 / 2
    assert (np.abs(resized[detections.masks != expected]) <= half_step).all()
    assert (detections.keypoints, detections.corners) == (None, None)
    pycocotools_masks = pycocotools.mask.encode(
        np.asfortranarray(detections.masks.transpose(1, 2, 0), np.uint8)
    )
    assert run_lengths(detections) == [
        item | {"counts": item["counts"].decode()} for item in pycocotools_masks
    ]


def test_a_hundred_whole_masks_of_12_megapixels_are_under_5_megabytes():
    geometry, prototypes = [3024, 4032, 480, 640, 80, 0, 640, 640], np.ones((1, 160, 160))
    outputs = decode(
        "end2end", "seg", [[0, 0, 640, 640]] * 100, np.ones(100), geometry, prototypes=prototypes
    )
    assert outputs["count"] == 100 and sum(item.nbytes for item in outputs.values()) < 5e6
    detections = detections_in(outputs)
    assert "masks" not in vars(detections) and detections.packed_masks[99].expanded().all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("values", [2, 3])
def test_keypoints_are_mapped_back_and_clipped(form, values):
    points = np.array([[10, 20, 0.8], [70, 10, 0.1]])[:, :values]
    detections = detections_in(
        decode(form, "pose", [[8, 18, 30, 40]], points, keypoints=(2, values))
    )
    expected = [[40, 16, 0.8], [256, 0, 0.1]] if values == 3 else [[40, 16, 1], [256, 0, 1]]
    np.testing.assert_allclose(detections.keypoints, [expected], atol=1e-5)
    assert detections.masks is None


def test_a_faces_landmarks_are_its_keypoints():
    row = [20, 30, 10, 10, 0.9, *[18, 28] * 5, 0.8]
    detections = detections_in(decoded("yolov5_face", {"predictions": [row]}, GEOMETRY))
    assert detections.scores == pytest.approx([0.72])
    assert detections.keypoints.tolist() == [[[72, 48, 1]] * 5]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("angle", [-0.5, 0, 0.3, 2.2])
def test_corners_equal_opencvs_and_are_not_clipped(form, angle):
    detections = detections_in(decode(form, "obb", [[0, 16, 40, 26]], [angle]))
    expected = cv2.boxPoints(((80, 20), (160, 40), np.degrees(angle)))
    assert (
        np.linalg.norm(detections.corners[0, :, None] - expected, axis=2).min(axis=0).max() < 1e-3
    )
    around = np.concatenate([expected.min(axis=0), expected.max(axis=0)]).clip(0, [256, 128] * 2)
    np.testing.assert_allclose(detections.boxes[0], around, atol=1e-3)


def test_rotated_nms_keeps_crossing_boxes_and_lets_a_suppressed_one_suppress():
    crossing = decode("yolov8", "obb", [[10, 30, 50, 34]] * 3, [0.7, -0.7, 0.71])
    assert crossing["scores"] == pytest.approx([0.9, 0.7])
    chain = [[10 + shift, 20, 30 + shift, 40] for shift in (0, 4, 8)]
    assert decode("yolov8", "obb", chain, [0] * 3, iou_threshold=0.7)["count"] == 1
    assert decode("yolov8", "obb", chain[::2], [0] * 2, iou_threshold=0.7)["count"] == 2


def test_verify_notices_different_shapes_in_equal_boxes():
    box, prototypes = [[8, 18, 30, 40]], np.sign(np.arange(16) - 4.5) * np.ones((1, 16, 1))
    pairs = [
        [decode("yolov8", "seg", box, [sign], prototypes=prototypes) for sign in (1, -1)],
        [decode("yolov8", "pose", box, point, keypoints=(1, 2)) for point in ([10, 20], [28, 38])],
        [decode("yolov8", "obb", [[12, 30, 52, 34]], [angle]) for angle in (0.7, -0.7)],
    ]
    for result, changed in pairs:
        with_itself = detection_agreement(result, result, 0.25, 0.1)
        assert vars(with_itself) == {"matched": 1, "unmatched": 0}
        assert detection_agreement(result, changed, 0.25, 0.1).unmatched
