"""Tiny models with the tensors of each family, each holding the same three objects."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal
from tests.support.images import encoded, noise

pytestmark = pytest.mark.slow

BOXES = np.array([[40, 60, 140, 200], [170, 48, 300, 128], [200, 152, 260, 208]])
OPEN_SIZE = ["--height=256", "--width=320"]
# Each file's decoder, its three classes, and the flags that it needs.
DETECTORS = {
    "ultralytics_nms_dynamic": ("end2end", [0, 2, 1], []),
    "yolov7_end2end": ("yolov7_end2end", [0, 2, 1], []),
    "deepstream": ("deepstream", [0, 2, 1], []),
    "yolo_nas": ("yolo_nas", [0, 2, 1], []),
    "yolov5_face": ("yolov5_face", [0, 0, 0], []),
    "tf_ssd": ("tf_ssd", [1, 3, 2], [*OPEN_SIZE, "--base64"]),
    "tf2_ssd": ("tf_ssd", [1, 3, 2], OPEN_SIZE),
    "mmdeploy": ("mmdeploy", [0, 2, 1], [*OPEN_SIZE, "--decoder=mmdeploy"]),
    "paddle": ("paddle", [0, 2, 1], []),
    "torchvision": ("torchvision", [1, 3, 2], ["--decoder=torchvision"]),
    "torchvision_unbatched": ("torchvision", [1, 3, 2], OPEN_SIZE),
    "rf_detr": ("rf_detr", [0, 2, 1], ["--decoder=rf_detr"]),
    "yolov9_dual": ("yolov9_dual", [0, 2, 1], []),
    "yolov8_seg_bare": ("yolov8_seg", [0, 2, 1], ["--base64"]),
    "yolov8_pose_bare": ("yolov8_pose", [0, 0, 0], []),
    "yolov8_obb_bare": ("yolov8_obb", [0, 2, 1], []),
}
OTHERS = {name: ["--preset=imagenet"] for name in ("one_logit", "softmax_identity", "embedding")}
# One for each kind of input and batch. The others start much sooner under the Python engine.
UNDER_DALI = ("ultralytics_nms_dynamic", "tf_ssd", "paddle", "torchvision_unbatched", "embedding")
# Twice the canvas, but for padding above and below.
PHOTO, GREY = noise(448, 640), np.full((448, 640, 3), 114, np.uint8)
IN_PHOTO = (BOXES - [0, 16, 0, 16]) * 2


@pytest.fixture(scope="module")
def exports(data):
    return data / "exports"


@pytest.fixture(scope="module")
def served(exports, tmp_path_factory):
    repository = tmp_path_factory.mktemp("exports") / "models"
    for name, flags in ({name: row[2] for name, row in DETECTORS.items()} | OTHERS).items():
        generate(
            repository,
            name,
            "--model",
            exports / f"{name}.onnx",
            FEWER_CASES,
            f"--engine={'dali' if name in UNDER_DALI else 'python'}",
            *flags,
        )
    generate(repository, "rows", "--model", exports / "yolov7_end2end.onnx", "--decoder=none")
    with LocalServer(repository, start_timeout=400) as server:
        yield repository, server.url


@pytest.mark.parametrize("name", DETECTORS)
def test_every_image_gets_the_three_objects(served, name):
    repository, url = served
    decoder, classes, _ = DETECTORS[name]
    assert find_manifest(repository, name).spec.decoder == decoder
    photo, boxes = (noise(576, 576), BOXES * 1.5) if name == "rf_detr" else (PHOTO, IN_PHOTO)
    with Client(url, name) as client, ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(client.detect, [[photo, GREY, photo, photo, photo]] * 4))
    for first, nothing, *others in runs:
        assert len(nothing) == 0
        for found in (first, *others):
            assert found.classes.tolist() == classes
            assert found.scores == pytest.approx([0.9, 0.75, 0.5], abs=1e-4)
            if found.corners is None:
                np.testing.assert_allclose(found.boxes, boxes, atol=0.01)


def test_masks_keypoints_and_corners_reach_the_sdk_json_coco_and_pictures(served, here):
    url = served[1]
    (here / "1.png").write_bytes(encoded(PHOTO))
    found, lines, entries = {}, {}, {}
    for name in ("yolov8_seg_bare", "yolov8_pose_bare", "yolov5_face", "yolov8_obb_bare"):
        key = name.split("_")[1]
        (found[key],) = Client(url, name).detect(PHOTO)
        lines[key] = cli_json(
            "infer", "1.png", "--url", url, "--name", name, f"--draw={key}", "--coco=c.json"
        )
        entries[key] = json.loads((here / "c.json").read_text())
        assert len(entries[key]) == 4 and (here / key / "1.png").exists()
    for mask, (x1, y1, x2, y2) in zip(found["seg"].masks, IN_PHOTO, strict=True):
        upper_half = mask[y1 : (y1 + y2) // 2, x1:x2]
        assert upper_half.mean() > 0.93 and upper_half.sum() > 0.93 * mask.sum()
    assert np.array_equal(found["seg"].to_supervision().mask, found["seg"].masks)
    assert lines["seg"]["masks"] == [entry["segmentation"] for entry in entries["seg"][:3]]
    for key, count, score in (("pose", 17, 0.8), ("face", 5, 1)):
        points = np.insert(
            np.linspace(IN_PHOTO[:, :2], IN_PHOTO[:, 2:], count, axis=1), 2, score, 2
        )
        for given in (
            found[key].keypoints,
            lines[key]["keypoints"],
            [each["keypoints"] for each in entries[key][:3]],
        ):
            np.testing.assert_allclose(np.ravel(given), points.ravel(), atol=0.01)
    corners = found["obb"].corners
    along = corners[:, 0] - corners[:, 3]
    assert np.arctan2(along[:, 1], along[:, 0]) == pytest.approx([0.3, 1.2, -0.5], abs=1e-4)
    np.testing.assert_allclose(
        corners.mean(axis=1), IN_PHOTO.reshape(3, 2, 2).mean(axis=1), atol=0.01
    )
    np.testing.assert_allclose(lines["obb"]["corners"], corners, atol=0.01)
    np.testing.assert_allclose(entries["obb"][0]["segmentation"], [corners[0].ravel()], atol=0.01)


def test_classifiers_and_the_embedding(served):
    url = served[1]
    assert Client(url, "one_logit").classify(PHOTO)[0].scores == pytest.approx([0.8])
    (top,) = Client(url, "softmax_identity").classify(PHOTO)
    assert top.classes.tolist() == [2, 0, 3, 1] and top.scores == pytest.approx(
        [0.7, 0.15, 0.1, 0.05]
    )
    np.testing.assert_allclose(Client(url, "embedding").embed(PHOTO), [[1, -1] * 192], atol=1e-4)


@pytest.mark.parametrize(
    "name", ["yolov8_seg_bare", "yolov8_obb_bare", "tf_ssd", "torchvision_unbatched"]
)
def test_verify_compares_them(served, name):
    report = cli_json("verify", served[0], "--url", served[1], "--name", name)
    assert report["cases"][-1]["detections"] == {"matched": 3, "unmatched": 0}


@pytest.mark.parametrize("name", ["rows", "yolov7_end2end"])
def test_a_list_of_detections_is_not_cut_to_one_row(served, name):
    shapes = [each["output"].shape for each in Client(served[1], name).iter_outputs([PHOTO, GREY])]
    assert shapes == [(4, 7), (0, 7)]


@pytest.mark.parametrize("name", ["deepstream", "yolov5_face"])
def test_a_wrong_decoder_is_refused_with_the_right_one(exports, name, here):
    assert f"Choose {name}," in refusal(
        "generate", "--model", exports / f"{name}.onnx", "--decoder=yolov5"
    )
    assert (
        f"Decoder: {name}."
        in cli("generate", "--model", exports / f"{name}.onnx", "--preset=yolov5").stdout
    )
