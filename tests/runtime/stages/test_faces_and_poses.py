"""YuNet against OpenCV's own, and top-down poses against MMPose's rules."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import preproc_gen
from preproc_gen.client import Client
from preproc_gen.reference.regions import region_of
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.stages.regions import Regions
from tests.support import networks
from tests.support.commands import cli_json
from tests.support.decoding import decoded
from tests.support.images import encoded

ARCFACE = [38.2946, 51.6963, 73.5318, 51.5014, 56.0252, 71.7366, 41.5493, 92.3655, 70.7299, 92.2041]
SMALL = {"limits": {"megapixels": 0.5}}


@given(
    st.sampled_from(["box", "centered", "aligned", "quad"]),
    st.sampled_from([0, 0.1]),
    st.integers(0, 999),
)
def test_every_cut_and_its_way_back_equal_the_references(cut, margin, seed):
    chance, rgb = np.random.default_rng(seed), scene(90, 120)
    start, size = chance.uniform(0, 80, 2), chance.choice([0, 1, 9, 40], 2) * chance.uniform(0.5, 1)
    found = {
        "boxes": np.float32([*start, *start + size]),
        "keypoints": chance.uniform(0, 90, (5, 3)),
    }
    if seed % 2:
        found["corners"] = cv2.boxPoints((start, size, chance.uniform(-90, 90)))
    region = {"cut": cut, "margin": margin, "template": ARCFACE}
    wanted = region_of(
        spec_from({"resize": {"height": 112, "width": 96}, "region": region}), rgb, found
    )
    regions = Regions(None, None, None, None, cut, margin, 1, 96, 112, ARCFACE)
    window = regions.window({name: values[None] for name, values in found.items()}, 0, rgb)
    for ours, theirs in ((window, wanted), (window.upside_down(), wanted.turned().turned())):
        assert np.abs(ours.cut(rgb).astype(int) - theirs.rgb).max() <= (0 if cut == "box" else 8)
        points = chance.uniform(0, 1, (3, 2)) * theirs.rgb.shape[1::-1]
        assert ours.in_photo(points) == pytest.approx(theirs.in_photo(points), abs=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dali", "python"])
def test_faces_equal_opencvs_and_are_aligned_as_by_its_warp(data, engine, here):
    model = data / "yunet/yunet_n_640_640.onnx"
    graph = "(float[N,3,112,112] x) => (float[N,37632] embedding) { embedding = Flatten(x) }"
    face = {
        "name": "face",
        "tensor": {"divide_by": 1},
        "model": {"path": networks.save("face.onnx", graph), "decoder": "embedding"},
        "region": {"cut": "aligned"},
    }
    first = {"preset": "yunet", "engine": engine, "model": {"path": model, "score_threshold": 0.6}}
    preproc_gen.generate(first | SMALL | {"then": [face]}, "models")
    client, theirs = (
        Client.local("models"),
        cv2.FaceDetectorYN.create(str(model), "", (640, 640), 0.6),
    )
    aligner, count = cv2.FaceRecognizerSF.create("face.onnx", ""), 0
    photos = sorted((data / "coco/images").iterdir())
    for photo, found in zip(photos, client.detect(photos), strict=True):
        bgr = cv2.imread(str(photo))
        padded = np.pad(bgr, [(0, 640 - len(bgr)), (0, 640 - bgr.shape[1]), (0, 0)])
        rows = theirs.detect(padded)[1]
        assert len(found) == (0 if rows is None else len(rows))
        for index, row in enumerate([] if rows is None else rows):
            box = np.clip([*row[:2], *row[:2] + row[2:4]], 0, bgr.shape[1::-1] * 2)
            assert found.boxes[index] == pytest.approx(box, abs=0.01)
            assert found.keypoints[index, :, :2].ravel() == pytest.approx(row[4:14], abs=0.01)
            assert found.scores[index] == pytest.approx(row[14], abs=1e-4)
            seen = found.stages["face"][index].reshape(3, 112, 112).transpose(1, 2, 0)
            assert np.abs(seen - aligner.alignCrop(bgr, row)[..., ::-1]).mean() < 0.05
            count += 1
    assert count > 20
    assert cli_json("verify", "models", "--images", *photos[:4])["verdict"].endswith("reference.")


def test_a_heatmaps_peak_moves_a_quarter_and_simcc_takes_the_lower_score():
    geometry = [64, 48, 64, 48, 0, 0, 64, 48]
    maps = np.zeros((2, 16, 12))
    maps[0, 5, 7], maps[0, 5, 8], maps[0, 4, 7], maps[1, 0, 11] = 0.9, 0.2, 0.3, 0.5
    points = decoded("heatmap", {"maps": maps}, geometry)["keypoints"]
    assert points == pytest.approx(np.array([[29, 19, 0.9], [44, 0, 0.5]]))
    x, y = np.zeros((1, 96)), np.zeros((1, 128))
    x[0, 21], y[0, 100] = 0.8, 0.6
    assert decoded("simcc", {"x": x, "y": y}, geometry)["keypoints"][0] == pytest.approx(
        [10.5, 50, 0.6]
    )


POSES = {
    # Each finds the brightest place of each channel.
    "heatmap": """(float[N,3,256,192] x) => (float[N,3,64,48] maps) {
        maps = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (x) }""",
    "simcc": """(float[N,3,256,192] x) => (float[N,3,256] simcc_y, float[N,3,192] simcc_x) {
        down = Constant <value_ints = [2]> ()
        across = Constant <value_ints = [3]> ()
        simcc_x = ReduceMax <keepdims = 0> (x, down)
        simcc_y = ReduceMax <keepdims = 0> (x, across) }""",
}


@pytest.mark.parametrize("engine", ["dali", "python"])
@pytest.mark.parametrize("decoder", POSES)
def test_a_top_down_pose_is_in_the_photos_pixels_and_is_scored(decoder, engine, here):
    table = np.zeros((1, 5, 84), np.float32)
    table[0, :, 0] = 32, 30, 24, 40, 0.9
    detector = {
        "path": networks.constant("d.onnx", {"out": table}),
        "decoder": "yolov8",
        "labels": ["person"],
    }
    pose = {
        "name": "pose",
        "model": {"path": networks.save("p.onnx", POSES[decoder]), "decoder": decoder},
        "region": {"cut": "centered"},
    }
    preproc_gen.generate(SMALL | {"engine": engine, "model": detector, "then": [pose]}, "models")
    places, (rows, columns) = np.array([[130, 60], [110, 120], [150, 170]]), np.indices((256, 256))
    blobs = [255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 18) for x, y in places]
    (here / "a.png").write_bytes(encoded(np.dstack(blobs).astype(np.uint8)))
    (found,) = Client.local("models").detect("a.png")
    assert found.stages["pose"][0].keypoints[:, :2] == pytest.approx(places, abs=2)

    points = np.column_stack([places, [2] * 3]).ravel().tolist()
    truth = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [
            {
                "id": 1,
                "image_id": 1,
                "category_id": 1,
                "bbox": [80, 40, 96, 160],
                "keypoints": points,
            }
        ],
    }
    (here / "truth.json").write_text(json.dumps(truth))
    report = cli_json("eval", "--repository=models", "--images=.", "--annotations=truth.json")
    assert report["keypoints"]["map"] == pytest.approx(1)
    assert cli_json("verify", "models", "--images=a.png")["verdict"].endswith("reference.")
