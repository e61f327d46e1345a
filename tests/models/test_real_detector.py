"""These tests run YOLOX-nano, a real trained detector, on public photos."""

import json
import shutil

import numpy as np
import pytest
import tritonclient.grpc
from PIL import Image

from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support import exhaustive, local_yolox, networks
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal
from tests.support.images import encoded
from tests.support.servers import stock_infer

pytestmark = pytest.mark.slow

# These take a second input, so they run on the server. The other layouts run in this process.
SERVED_LAYOUTS = ("detr", "rtdetr")
BLANK = encoded(np.full((50, 80, 3), 114, np.uint8))


@pytest.fixture(scope="module")
def model(data):
    """Return the path of YOLOX-nano."""
    return data / "yolox_nano" / "yolox_nano.onnx"


@pytest.fixture(scope="module")
def photos(data):
    """Return the paths of the COCO photos, sorted."""
    return sorted((data / "coco" / "images").iterdir())


@pytest.fixture(scope="module")
def repository(model, tmp_path_factory):
    """Generate a right pipeline, two wrong ones, and one for each layout of outputs."""
    folder = tmp_path_factory.mktemp("detectors")
    common = ["--preset=yolox", "--labels=coco", FEWER_CASES]
    generate(folder / "models", "letterbox", "--model", model, *common)
    generate(folder / "models", "wrong", "--model", model, *common, "--color=rgb")
    generate(
        folder / "models",
        "wrong_preset",
        "--model",
        model,
        *common[1:],
        "--preset=rtmdet",
        "--decoder=yolox",
    )
    for layout in networks.LAYOUTS:
        path = networks.rearranged_yolox(model, layout, folder / f"{layout}.onnx")
        flags = ["--stretch"] if layout == "rtdetr" else []
        repository = folder / ("models" if layout in SERVED_LAYOUTS else "local")
        generate(repository, layout, "--model", path, *common, "--decoder", layout, *flags)
    return folder / "models"


@pytest.fixture(scope="module")
def url(repository):
    """Serve the repository, and yield the server's address."""
    with LocalServer(repository) as server:
        yield server.url


def test_map_through_triton_equals_a_local_run_unless_the_preset_is_wrong(
    url, model, photos, data, here, record_property
):
    names = Client(url).spec["model"]["labels"]
    (here / "truth.json").write_text(json.dumps(local_yolox.ground_truth(data / "coco", names)))
    detect = local_yolox.detector(model)
    local = [
        {"image_id": int(path.stem), "category_id": int(number) + 500, "score": score}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
        for path in photos
        for x1, y1, x2, y2, score, number in detect(path, 0.001)
    ]
    scores = {"local": local_yolox.mean_ap("truth.json", local)}
    for name in ("letterbox", "wrong", "wrong_preset"):
        flags = ["--coco=results.json", "--annotations=truth.json"]
        cli("infer", photos[0].parent, "--url", url, "--name", name, *flags)
        results = json.loads((here / "results.json").read_text())
        scores[name] = local_yolox.mean_ap("truth.json", "results.json") if results else 0
    record_property("mAP", str(scores))
    assert scores["local"] > 25
    within = [name for name, score in scores.items() if abs(score - scores["local"]) <= 0.5]
    assert within == ["local", "letterbox"], scores


@pytest.mark.parametrize("name", ["letterbox", *networks.LAYOUTS])
def test_each_layout_gives_the_boxes_of_a_local_run(url, repository, model, photos, name, tmp_path):
    detect, total = local_yolox.detector(model), 0
    is_served = name in ("letterbox", *SERVED_LAYOUTS)
    client = Client(url, name) if is_served else Client.local(repository.with_name("local"), name)
    with client:
        for path in photos[2:6]:
            # Whole multiples of the network's size resize exactly, so no score moves.
            size = (832, 416) if name == "rtdetr" else (416, 300)
            small = Image.open(path).convert("RGB").resize((416, size[1]))
            small.resize(size, Image.Resampling.NEAREST).save(tmp_path / "photo.png")
            expected = detect(tmp_path / "photo.png", 0.25, stretch=name == "rtdetr")
            (detections,) = client.detect(tmp_path / "photo.png")
            actual = np.column_stack([detections.boxes, detections.scores, detections.classes])
            np.testing.assert_allclose(actual, expected, atol=2e-3)
            total += len(detections)
    assert total > 10


def test_the_coco_file_has_low_scoring_boxes_that_the_json_lines_leave_out(url, photos, here):
    command = ["infer", photos[4], "--url", url]
    line = cli_json(*command, "--coco=c.json")
    assert line == cli_json(*command)
    assert len(json.loads((here / "c.json").read_text())) > 2 * len(line["boxes"])
    assert "too low" in cli(*command, "--coco=c.json", "--score-threshold=0.25").stderr


def test_every_photo_of_a_long_run_gets_its_own_boxes(url, photos):
    order = np.random.default_rng(0).permutation(len(photos) * 2) % len(photos)
    with Client(url, concurrency=1) as client:
        detections = client.detect([photos[index] for index in order], score_threshold=0.05)
    for index in range(len(photos)):
        first, *repeats = (detections[place].boxes for place in np.flatnonzero(order == index))
        assert len(first) and all(np.array_equal(first, boxes) for boxes in repeats)


def test_thresholds_are_optional_and_a_request_overrides_them(url, photos):
    stock, file = tritonclient.grpc.InferenceServerClient(url), photos[4].read_bytes()

    def count(**values):
        inputs = {name: np.full((1, 1), value, np.float32) for name, value in values.items()}
        return stock_infer(stock, "letterbox", image=file, **inputs).as_numpy("count").item()

    assert 0 < count(score_threshold=0.7) < count() < count(iou_threshold=0.95)
    assert count() == count(score_threshold=0.25, iou_threshold=0.45)
    with pytest.raises(Exception, match="score_threshold is 25"):
        count(score_threshold=25)


def test_a_static_model_takes_any_number_of_images_in_order(url, photos):
    with Client(url) as client:
        bear, nothing, skier, *rest = client.detect([photos[0], BLANK, *photos[1:]])
    assert (bear.labels, nothing.boxes.shape, skier.labels[0]) == (["bear"], (0, 4), "person")
    assert len(rest) == len(photos) - 2


@pytest.mark.parametrize(
    ("name", "through"),
    [
        ("letterbox", "files"),
        ("letterbox", "server"),
        ("detr", "server"),
        exhaustive("rtdetr", "files"),
    ],
)
def test_verify_compares_detections(url, repository, photos, name, through):
    flags = ["--url", url] if through == "server" else []
    report = cli_json("verify", repository, "--name", name, "--images", photos[0].parent, *flags)
    assert sum(case["detections"]["matched"] for case in report["cases"][-len(photos) :]) > 50


def test_verify_notices_boxes_that_are_mapped_back_wrongly(model, photos, here):
    generate("models", "letterbox", "--model", model, "--preset=yolox", FEWER_CASES)
    path = here / "models" / "letterbox_postprocess" / "1" / "runtime/postprocessors/geometry.py"
    path.write_text(path.read_text().replace("(points_xy - offset) * scale", "points_xy - offset"))
    assert "DIFFER" in cli("verify", "models", "--serve", "--images", photos[1], status=1).stdout


def test_infer_writes_lines_and_pictures_and_goes_on_past_a_bad_file(url, photos, here):
    (here / "in" / "deep").mkdir(parents=True)
    shutil.copy(photos[0], "in/a.jpg")
    (here / "in" / "b.jpg").write_text("<html>")
    shutil.copy(photos[1], "in/deep/a.jpg")
    result = cli("infer", "in", "--url", url, "--json", "--draw=out", "--coco=c.json", status=2)
    assert "Rename them" in result.stderr
    result = cli("infer", "in", "--url", url, "--json", "--draw=out", status=2)
    bear, bad, skier = map(json.loads, result.stdout.splitlines())
    assert (bear["labels"], skier["image"]) == (["bear"], "in/deep/a.jpg")
    assert "HTML" in bad["error"] and "in/b.jpg" in result.stderr
    before, after = (np.asarray(Image.open(f"{name}/deep/a.jpg"), int) for name in ("in", "out"))
    x1, y1, _, y2 = map(round, skier["boxes"][0])
    change = np.abs(after - before)
    assert change[y1:y2, x1].mean() > 10 * change[:, :20].mean()
    assert "would replace the photos" in refusal("infer", "in", "--url", url, "--draw=in")
