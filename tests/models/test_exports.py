"""These tests run tiny models with each family's tensors, which all hold three known objects."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal
from tests.support.exports import write_export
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
    "mmdeploy": ("mmdeploy", [0, 2, 1], OPEN_SIZE),
    "paddle": ("paddle", [0, 2, 1], []),
    "torchvision": ("torchvision", [1, 3, 2], []),
    "torchvision_unbatched": ("torchvision", [1, 3, 2], OPEN_SIZE),
    "rf_detr": ("rf_detr", [0, 2, 1], []),
    "yolov9_dual": ("yolov9_dual", [0, 2, 1], []),
    "yolov8_seg_bare": ("yolov8_seg", [0, 2, 1], ["--base64"]),
    "yolov8_pose_bare": ("yolov8_pose", [0, 0, 0], []),
    "yolov8_obb_bare": ("yolov8_obb", [0, 2, 1], []),
}
NOT_DETECTORS = {"one_logit": ["--decoder=classifier"], "softmax_identity": [], "embedding": []}
# These have unusual inputs or batches, so they run on DALI and on a real server. The others run in
# this process, on the Python engine, which is much quicker.
SERVED = ("ultralytics_nms_dynamic", "tf_ssd", "paddle", "torchvision_unbatched", "yolov7_end2end")
# The photo is twice as large as the canvas, apart from the padding above and below it.
PHOTO, GREY = noise(448, 640), np.full((448, 640, 3), 114, np.uint8)
IN_PHOTO = (BOXES - [0, 16, 0, 16]) * 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Return a folder with two repositories, `served` and `local`."""
    folder = tmp_path_factory.mktemp("exports")
    pipelines = {name: ["--pad=two-sided", *flags] for name, (*_, flags) in DETECTORS.items()}
    pipelines |= {name: ["--preset=imagenet", *flags] for name, flags in NOT_DETECTORS.items()}
    for name, flags in pipelines.items():
        engine = f"--engine={'dali' if name in SERVED else 'python'}"
        model = write_export(name, folder)
        generate(repository_of(folder, name), name, "--model", model, FEWER_CASES, engine, *flags)
    raw_rows = ["--decoder=none", "--pad=two-sided", "--engine=python"]
    generate(folder / "served", "rows", "--model", folder / "yolov7_end2end.onnx", *raw_rows)
    return folder


def repository_of(folder, name):
    """Return the repository that holds the pipeline of this name."""
    return folder / ("served" if name in SERVED else "local")


@pytest.fixture(scope="module")
def url(folder):
    """Serve the repository `served`, and yield the server's address."""
    with LocalServer(folder / "served", start_timeout=400) as server:
        yield server.url


@pytest.mark.parametrize("name", DETECTORS)
def test_the_decoder_is_recognised_and_every_image_gets_the_three_objects(folder, name, request):
    decoder, classes, _ = DETECTORS[name]
    assert find_manifest(repository_of(folder, name), name).spec.decoder == decoder
    if name in SERVED:
        client, client_count = Client(request.getfixturevalue("url"), name), 4
    else:
        client, client_count = Client.local(folder / "local", name), 1
    photo, boxes = (noise(576, 576), BOXES * 1.5) if name == "rf_detr" else (PHOTO, IN_PHOTO)
    with client, ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(client.detect, [[photo, GREY, photo, photo, photo]] * client_count))
    for first_photo, grey_image, *later_photos in runs:
        assert len(grey_image) == 0
        for detections in (first_photo, *later_photos):
            assert detections.classes.tolist() == classes
            assert detections.scores == pytest.approx([0.9, 0.75, 0.5], abs=1e-4)
            if detections.corners is None:
                np.testing.assert_allclose(detections.boxes, boxes, atol=0.01)


def test_masks_keypoints_and_corners_reach_the_sdk_json_coco_and_pictures(folder, here):
    repository = folder / "local"
    (here / "1.png").write_bytes(encoded(PHOTO))
    detections, lines, entries = {}, {}, {}
    for name in ("yolov8_seg_bare", "yolov8_pose_bare", "yolov5_face", "yolov8_obb_bare"):
        key = name.split("_")[1]
        (detections[key],) = Client.local(repository, name).detect(PHOTO)
        lines[key] = cli_json(
            "infer",
            "1.png",
            f"--repository={repository}",
            f"--name={name}",
            f"--draw={key}",
            f"--coco={key}.json",
        )
        entries[key] = json.loads((here / f"{key}.json").read_text())
        assert len(entries[key]) == 4 and (here / key / "1.png").exists()
    for mask, (x1, y1, x2, y2) in zip(detections["seg"].masks, IN_PHOTO, strict=True):
        upper_half = mask[y1 : (y1 + y2) // 2, x1:x2]
        assert upper_half.mean() > 0.93 and upper_half.sum() > 0.93 * mask.sum()
    assert np.array_equal(detections["seg"].to_supervision().mask, detections["seg"].masks)
    assert lines["seg"]["masks"] == [entry["segmentation"] for entry in entries["seg"][:3]]
    for key, count, score in (("pose", 17, 0.8), ("face", 5, 1)):
        points = np.insert(
            np.linspace(IN_PHOTO[:, :2], IN_PHOTO[:, 2:], count, axis=1), 2, score, 2
        )
        for reported in (
            detections[key].keypoints,
            lines[key]["keypoints"],
            [item["keypoints"] for item in entries[key][:3]],
        ):
            np.testing.assert_allclose(np.ravel(reported), points.ravel(), atol=0.01)
    corners = detections["obb"].corners
    along = corners[:, 0] - corners[:, 3]
    assert np.arctan2(along[:, 1], along[:, 0]) == pytest.approx([0.3, 1.2, -0.5], abs=1e-4)
    np.testing.assert_allclose(
        corners.mean(axis=1), IN_PHOTO.reshape(3, 2, 2).mean(axis=1), atol=0.01
    )
    np.testing.assert_allclose(lines["obb"]["corners"], corners, atol=0.01)
    np.testing.assert_allclose(entries["obb"][0]["segmentation"], [corners[0].ravel()], atol=0.01)


def test_the_classifiers_and_the_embedding_return_their_known_values(folder):
    local = partial(Client.local, folder / "local")
    assert local("one_logit").classify(PHOTO)[0].scores == pytest.approx([0.8])
    (top,) = local("softmax_identity").classify(PHOTO)
    assert top.classes.tolist() == [2, 0, 3, 1]
    assert top.scores == pytest.approx([0.7, 0.15, 0.1, 0.05])
    np.testing.assert_allclose(local("embedding").embed(PHOTO), [[1, -1] * 192], atol=1e-4)


@pytest.mark.parametrize(
    "name", ["yolov8_seg_bare", "yolov8_obb_bare", "tf_ssd", "torchvision_unbatched"]
)
def test_verify_compares_the_detections(folder, url, name):
    flags = ["--url", url] if name in SERVED else []
    report = cli_json("verify", repository_of(folder, name), "--name", name, *flags)
    assert report["cases"][-1]["detections"] == {"matched": 3, "unmatched": 0}


def test_a_raw_list_of_detections_is_not_cut_to_one_row(url):
    shapes = [item["output"].shape for item in Client(url, "rows").iter_outputs([PHOTO, GREY])]
    assert shapes == [(4, 7), (0, 7)]


@pytest.mark.parametrize("name", ["deepstream", "yolov5_face"])
def test_a_wrong_decoder_is_refused_with_the_right_one(name, here):
    command = ["generate", "--model", write_export(name, here), "--preset=yolov5"]
    assert f"Choose {name}," in refusal(*command, "--decoder=yolov5")
    assert f"decoder {name}" in cli(*command).stdout
