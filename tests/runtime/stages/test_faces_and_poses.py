"""These tests compare crops with the reference, faces with OpenCV, and poses with MMPose."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import preproc_gen
from preproc_gen.client import Client
from preproc_gen.reference.regions import cut_region
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.stages.regions import Regions
from tests.support import networks
from tests.support.commands import cli_json
from tests.support.decoding import decoded
from tests.support.images import encoded

# The x and y at which ArcFace expects each of a face's five landmarks.
ARCFACE = [38.2946, 51.6963, 73.5318, 51.5014, 56.0252, 71.7366, 41.5493, 92.3655, 70.7299, 92.2041]
SMALL = {"limits": {"megapixels": 0.42}}


@given(
    st.sampled_from(["box", "centered", "aligned", "quad"]),
    st.sampled_from([0, 0.1]),
    st.integers(0, 999),
)
# These two boxes are less than a pixel thick.
@example("quad", 0, 67)
@example("quad", 0.1, 219)
def test_every_cut_and_its_inverse_match_the_reference(cut, margin, seed):
    rng, rgb = np.random.default_rng(seed), scene(90, 120)
    start, size = rng.uniform(0, 80, 2), rng.choice([0, 1, 9, 40], 2) * rng.uniform(0.5, 1)
    detected = {
        "boxes": np.float32([*start, *start + size]),
        "keypoints": rng.uniform(0, 90, (5, 3)),
    }
    if seed % 2:
        detected["corners"] = cv2.boxPoints((start, size, rng.uniform(-90, 90)))
    region = {"cut": cut, "margin": margin, "template": ARCFACE}
    reference = cut_region(
        spec_from({"resize": {"height": 112, "width": 96}, "region": region}), rgb, detected
    )
    regions = Regions(None, None, None, None, cut, margin, 1, 96, 112, ARCFACE)
    detections = {name: values[None] for name, values in detected.items()}
    detections |= {"scores": np.ones(1), "classes": np.zeros(1)}
    windows, _ = regions.windows({None: {(0, 0): detections}}, rgb)
    window = windows[0, 0]
    tolerance = 0 if cut == "box" else 8
    for actual, expected in (
        (window, reference),
        (window.upside_down(), reference.turned().turned()),
    ):
        assert np.abs(actual.cut(rgb).astype(int) - expected.rgb).max() <= tolerance
        points = rng.uniform(0, 1, (3, 2)) * expected.rgb.shape[1::-1]
        assert actual.in_photo(points) == pytest.approx(expected.in_photo(points), abs=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dali", "python"])
def test_detected_and_aligned_faces_match_opencv(data, engine, here):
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
    client = Client.local("models")
    opencv = cv2.FaceDetectorYN.create(str(model), "", (640, 640), 0.6)
    aligner = cv2.FaceRecognizerSF.create("face.onnx", "")
    count = 0
    photos = sorted((data / "coco/images").iterdir())
    for photo, detected in zip(photos, client.detect(photos), strict=True):
        bgr = cv2.imread(str(photo))
        padded = np.pad(bgr, [(0, 640 - len(bgr)), (0, 640 - bgr.shape[1]), (0, 0)])
        rows = opencv.detect(padded)[1]
        assert len(detected) == (0 if rows is None else len(rows))
        for index, row in enumerate([] if rows is None else rows):
            box = np.clip([*row[:2], *row[:2] + row[2:4]], 0, bgr.shape[1::-1] * 2)
            assert detected.boxes[index] == pytest.approx(box, abs=0.01)
            assert detected.keypoints[index, :, :2].ravel() == pytest.approx(row[4:14], abs=0.01)
            assert detected.scores[index] == pytest.approx(row[14], abs=1e-4)
            seen = detected.stages["face"][index].reshape(3, 112, 112).transpose(1, 2, 0)
            assert np.abs(seen - aligner.alignCrop(bgr, row)[..., ::-1]).mean() < 0.05
            count += 1
    assert count > 20
    assert cli_json("verify", "models", "--images", *photos[:2])["verdict"].endswith("reference.")


def test_heatmap_peaks_shift_by_a_quarter_cell_and_simcc_scores_are_the_lower_of_two():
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
    # Each network takes the brightest place of each channel for one keypoint.
    "heatmap": """(float[N,3,256,192] x) => (float[N,3,64,48] maps) {
        maps = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (x) }""",
    "simcc": """(float[N,3,256,192] x) => (float[N,3,256] simcc_y, float[N,3,192] simcc_x) {
        down = Constant <value_ints = [2]> ()
        across = Constant <value_ints = [3]> ()
        simcc_x = ReduceMax <keepdims = 0> (x, down)
        simcc_y = ReduceMax <keepdims = 0> (x, across) }""",
}


@pytest.mark.parametrize(("decoder", "engine"), [("heatmap", "dali"), ("simcc", "python")])
def test_top_down_keypoints_are_in_photo_pixels_and_eval_scores_them(decoder, engine, here):
    table = np.zeros((1, 5, 84), np.float32)
    table[0, :, 0] = 32, 30, 24, 40, 0.9
    detector = {
        "path": networks.constant("d.onnx", {"out": table}),
        "decoder": "yolov8",
        "labels": ["person"],
    }
    pose = {
        "name": "pose",
        "resize": {"mode": "stretch"},
        "model": {"path": networks.save("p.onnx", POSES[decoder]), "decoder": decoder},
        "region": {"cut": "centered"},
    }
    spec = {"engine": engine, "limits": {"megapixels": 0.07}, "model": detector, "then": [pose]}
    preproc_gen.generate(spec, "models")
    places, (rows, columns) = np.array([[130, 60], [110, 120], [150, 170]]), np.indices((256, 256))
    blobs = [255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 18) for x, y in places]
    (here / "a.png").write_bytes(encoded(np.dstack(blobs).astype(np.uint8)))
    (detected,) = Client.local("models").detect("a.png")
    assert detected.stages["pose"][0].keypoints[:, :2] == pytest.approx(places, abs=2)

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
