import itertools
import json
import shlex

import cv2
import numpy as np
import pycocotools.mask
import pytest
from PIL import Image

from preproc_gen.checks.evaluate.resampling import Matches, resamples
from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from tests.support import local_yolox, networks
from tests.support.commands import cli, cli_json, generate, refusal

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval") / "models"
    yolox = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--labels=coco"]
    generate(folder, "letterbox", *yolox, "--engine=python")
    for task in ("seg", "pose"):
        model = ["--model", data / f"exports/yolov8_{task}_bare.onnx", f"--decoder=yolov8_{task}"]
        generate(folder, task, *model, "--engine=python")
    with LocalServer(folder) as server:
        yield server.url


def test_both_kinds_of_labels_give_what_pycocotools_gives_by_hand(url, data, here):
    names = Client(url).spec["model"]["labels"]
    truth, images = local_yolox.ground_truth(data / "coco", names), data / "coco/images"
    (here / "truth.json").write_text(json.dumps(truth))
    detect = local_yolox.detector(data / "yolox_nano/yolox_nano.onnx")
    by_hand = [
        {"image_id": int(path.stem), "category_id": int(number) + 500, "score": score}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
        for path in images.iterdir()
        for x1, y1, x2, y2, score, number in detect(path, 0.001)
    ]
    wanted = local_yolox.evaluated(truth, by_hand).stats[:3]
    command = ["eval", "--url", url, "--images", images, "--annotations"]
    for labels in ("truth.json", data / "coco/labels"):
        report = cli_json(*command, labels, "--min=0.3")
        assert [report[key] for key in ("map", "map50", "map75")] == pytest.approx(wanted, abs=1e-4)
    text = cli(*command, "truth.json", "--min=0.9", "--chart=a.png", status=1).stdout
    assert "FAIL: map is" in text and "person" in text and Image.open("a.png").height > 300


@pytest.mark.parametrize(("task", "kind"), [("seg", "masks"), ("pose", "keypoints")])
def test_a_models_own_shapes_score_1_and_moved_ones_less(url, task, kind, here):
    (here / "images").mkdir()
    Image.new("RGB", (640, 640), "grey").save("images/1.png")
    cli("infer", "images", "--url", url, "--name", task, "--coco=found.json")
    found = json.loads((here / "found.json").read_text())
    for folder in ("right", "moved"):
        (here / folder).mkdir()
        lines = []
        for each in found:
            x, y, width, height = np.array(each["bbox"]) / 640
            if task == "pose":
                points = np.reshape(each["keypoints"], (-1, 3)) / 640
                points += 0.3 * (folder == "moved")
                points[:, 2] = 2
                values = [x + width / 2, y + height / 2, width, height, *points.ravel()]
            else:
                mask = pycocotools.mask.decode(each["segmentation"])
                x, y, width, height = np.array(cv2.boundingRect(mask)) / 640
                low = y + (height if folder == "right" else height / 4)
                values = [x, y, x + width, y, x + width, low, x, low]
            lines.append(" ".join(map(str, [each["category_id"], *values])))
        (here / folder / "1.txt").write_text("\n".join(lines))
    if task == "pose":
        (here / "data.yaml").write_text("names: [person]\nkpt_shape: [17, 3]")
    command = ["eval", "--url", url, "--name", task, "--images=images", "--annotations"]
    right, moved = (cli_json(*command, each)[kind]["map50"] for each in ("right", "moved"))
    assert (right, moved) == pytest.approx((1, 0))


def test_resampled_map_equals_pycocotools_on_the_resampled_set():
    chance = np.random.default_rng(0)
    boxes = chance.uniform(10, 60, (8, 6, 4))
    guesses, scores = boxes + chance.normal(0, 4, boxes.shape), chance.random(boxes.shape[:2])
    classes = chance.integers(0, 3, (2, *scores.shape))
    classes[1, :, :4] = classes[0, :, :4]

    def by_hand(photos):
        places = [(image, photo, row) for image, photo in enumerate(photos, 1) for row in range(6)]
        truth = [
            {"id": number, "image_id": image, "category_id": classes[0, photo, row]}
            | {"bbox": boxes[photo, row].tolist(), "area": 100, "iscrowd": int(row == 3)}
            for number, (image, photo, row) in enumerate(places, 1)
        ]
        found = [
            {"image_id": image, "category_id": classes[1, photo, row], "score": scores[photo, row]}
            | {"bbox": guesses[photo, row].tolist()}
            for image, photo, row in places
        ]
        listed = {"images": range(1, len(photos) + 1), "categories": range(3)}
        listed = {key: [{"id": each} for each in ids] for key, ids in listed.items()}
        return local_yolox.evaluated({"info": {}, "annotations": truth, **listed}, found)

    counts, whole = resamples(8)[:6], by_hand(range(8))
    matches = Matches()
    for each in whole.evalImgs:
        if each and each["aRng"] == [0, 1e10]:
            matches.add(each["image_id"] - 1, each)
    wanted = [by_hand(np.repeat(range(8), row.astype(int))).stats[0] for row in counts]
    assert matches.mean_precision(counts) == pytest.approx(wanted, abs=1e-6)
    assert len(set(wanted)) == 6


def test_search_finds_a_classifiers_channel_order_and_admits_what_it_cannot_tell(here):
    model = networks.colour_classifier(here / "m.onnx")
    (here / "names.txt").write_text("blue\ngreen\nred")
    for name, number in itertools.product(("red", "green", "blue"), range(4)):
        (here / "set" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40 + number, 30), name).save(f"set/{name}/{number}.png")
    command = ["eval", "--search", "--model", model, "--decoder=classifier", "--labels=names.txt"]
    report = cli_json(*command, "--images=set", "--chart=a.svg")
    assert (report["settled"], report["top1"]) == ({"channels": "bgr"}, 1)
    assert "cannot tell" in report["verdict"] and (here / "a.svg").exists()
    assert "BGR" in cli(*shlex.split(report["command"])[1:]).stdout
    assert "weaker" in cli(*command, "--images=set/red").stdout


def test_flags_that_do_not_go_together_are_explained():
    assert "--model" in refusal("eval", "--search", "--images=a")
    assert "is for --search" in refusal("eval", "--model=m.onnx", "--images=a")
    assert "--images" in refusal("eval")
