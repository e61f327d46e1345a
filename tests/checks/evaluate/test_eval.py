"""`eval` scores a pipeline, and `eval --search` finds a model's preprocessing."""

import itertools
import json
import shlex
from pathlib import Path

import cv2
import numpy as np
import pycocotools.mask
import pytest
from PIL import Image

from preproc_gen.checks.evaluate.dataset import Dataset, Photo
from preproc_gen.checks.evaluate.resampling import Matches, resample_counts
from preproc_gen.checks.evaluate.scoring import BoxScorer
from preproc_gen.client import Detections, Geometry
from preproc_gen.spec.files import coco_categories
from tests.support import local_yolox, networks
from tests.support.commands import cli, cli_json, generate, refusal
from tests.support.exports import write_export
from tests.support.photos import save_photo


@pytest.mark.slow
def test_coco_and_yolo_labels_give_the_map_of_plain_pycocotools(data, here):
    yolox = ["--model", data / "yolox_nano/yolox_nano.onnx", "--preset=yolox", "--labels=coco"]
    generate("models", "yolox", *yolox, "--engine=python")
    names = list(coco_categories())
    truth, images = local_yolox.ground_truth(data / "coco", names), data / "coco/images"
    (here / "truth.json").write_text(json.dumps(truth))
    detect = local_yolox.detector(data / "yolox_nano/yolox_nano.onnx")
    baseline = [
        {"image_id": int(path.stem), "category_id": int(number) + 500, "score": score}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
        for path in images.iterdir()
        for x1, y1, x2, y2, score, number in detect(path, 0.001)
    ]
    expected = local_yolox.evaluated(truth, baseline).stats[:3]
    command = ["eval", "--repository=models", "--images", images, "--annotations"]
    report = cli_json(*command, data / "coco/labels", "--min=0.3")
    assert [report[key] for key in ("map", "map50", "map75")] == pytest.approx(expected, abs=1e-4)
    text = cli(*command, "truth.json", "--min=0.9", "--chart=a.png", status=1).stdout
    boxes_row = next(line for line in text.splitlines() if line.startswith("boxes"))
    assert list(map(float, boxes_row.split()[1:])) == pytest.approx(expected, abs=1e-4)
    assert "FAIL: map is" in text and "person" in text and Image.open("a.png").height > 300


@pytest.mark.parametrize(("task", "kind"), [("seg", "masks"), ("pose", "keypoints")])
def test_a_models_own_shapes_score_1_and_moved_ones_less(task, kind, here):
    model = ["--model", write_export(f"yolov8_{task}_bare", here), f"--decoder=yolov8_{task}"]
    generate("models", task, *model, "--engine=python")
    (here / "images").mkdir()
    Image.new("RGB", (640, 640), "grey").save("images/1.png")
    cli("infer", "images", "--repository=models", "--coco=found.json")
    results = json.loads((here / "found.json").read_text())
    for folder in ("right", "moved"):
        (here / folder).mkdir()
        lines = []
        for entry in results:
            x, y, width, height = np.array(entry["bbox"]) / 640
            if task == "pose":
                points = np.reshape(entry["keypoints"], (-1, 3)) / 640
                points += 0.3 * (folder == "moved")
                points[:, 2] = 2
                values = [x + width / 2, y + height / 2, width, height, *points.ravel()]
            else:
                mask = pycocotools.mask.decode(entry["segmentation"])
                x, y, width, height = np.array(cv2.boundingRect(mask)) / 640
                low = y + (height if folder == "right" else height / 4)
                values = [x, y, x + width, y, x + width, low, x, low]
            lines.append(" ".join(map(str, [entry["category_id"], *values])))
        (here / folder / "1.txt").write_text("\n".join(lines))
    if task == "pose":
        (here / "data.yaml").write_text("names: [person]\nkpt_shape: [17, 3]")
    command = ["eval", "--repository=models", "--images=images", "--annotations"]
    right, moved = (cli_json(*command, folder)[kind]["map50"] for folder in ("right", "moved"))
    assert (right, moved) == pytest.approx((1, 0))


def test_keypoints_of_two_values_are_not_scored_as_polygons(here):
    model = ["--model", write_export("yolov8_pose_bare", here), "--decoder=yolov8_pose"]
    generate("models", "pose", *model, "--engine=python")
    for folder in ("images", "labels"):
        (here / folder).mkdir()
    Image.new("RGB", (640, 640), "grey").save("images/1.png")
    (here / "labels/1.txt").write_text("0 0.5 0.5 0.2 0.2" + " 0.45 0.55" * 17)
    command = ["eval", "--repository=models", "--images=images", "--annotations=labels"]
    assert "kpt_shape: [17, 2]" in refusal(*command)
    (here / "data.yaml").write_text("names: [person]\nkpt_shape: [17, 2]")
    assert "keypoints" in cli_json(*command)


def test_resampled_map_equals_pycocotools_on_the_resampled_set():
    random = np.random.default_rng(0)
    boxes = random.uniform(10, 60, (8, 6, 4))
    predictions, scores = boxes + random.normal(0, 4, boxes.shape), random.random(boxes.shape[:2])
    classes = random.integers(0, 3, (2, *scores.shape))
    classes[1, :, :4] = classes[0, :, :4]

    def with_pycocotools(photos):
        places = [(image, photo, row) for image, photo in enumerate(photos, 1) for row in range(6)]
        truth = [
            {"id": number, "image_id": image, "category_id": classes[0, photo, row]}
            | {"bbox": boxes[photo, row].tolist(), "area": 100, "iscrowd": int(row == 3)}
            for number, (image, photo, row) in enumerate(places, 1)
        ]
        results = [
            {"image_id": image, "category_id": classes[1, photo, row], "score": scores[photo, row]}
            | {"bbox": predictions[photo, row].tolist()}
            for image, photo, row in places
        ]
        listed = {"images": range(1, len(photos) + 1), "categories": range(3)}
        listed = {key: [{"id": number} for number in ids] for key, ids in listed.items()}
        return local_yolox.evaluated({"info": {}, "annotations": truth, **listed}, results)

    counts, whole = resample_counts(8)[:6], with_pycocotools(range(8))
    matches = Matches()
    for entry in whole.evalImgs:
        if entry and entry["aRng"] == [0, 1e10]:
            matches.add(entry["image_id"] - 1, entry)
    expected = [with_pycocotools(np.repeat(range(8), row.astype(int))).stats[0] for row in counts]
    assert matches.mean_precision(counts) == pytest.approx(expected, abs=1e-6)
    assert len(set(expected)) == 6


def test_search_finds_a_classifiers_channel_order_and_reports_what_is_undecided(here):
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


def test_a_minimum_is_refused_when_classes_match_only_by_number(here):
    model = ["--model", networks.colour_classifier("m.onnx", metadata={}), "--decoder=classifier"]
    generate("models", "unnamed", *model, "--stretch", "--engine=python")
    for colour in ("red", "lime", "blue"):
        save_photo(f"set/{colour}/a.png", colour)
    command = ["eval", "--images=set", "--repository=models"]
    report = cli_json(*command)
    assert report["matched_by_number"] and "if the set numbers" in report["verdict"]
    for minimum in ("--min=0", "--min=0.9"):
        assert "with --labels" in refusal(*command, minimum)
    assert "with --labels" in refusal("eval", "--search", *model, "--images=set", "--min=0.1")


def test_search_goes_on_when_a_wrong_scaling_makes_scores_exceed_1(here):
    model = networks.colour_detector("m.onnx")
    save_photo("set/a.png")
    Path("set/a.txt").write_text("0 0.25 0.5 0.5 1")
    command = ["eval", "--search", "--model", model, "--decoder=yolov8", "--images=set"]
    report = cli_json(*command, "--annotations=set")
    scores = {trial["choices"]["scaling"]: trial["score"] for trial in report["ranking"][::-1]}
    assert (scores["0 to 1"], scores["0 to 255"]) == (1, 0)


def test_a_perfect_detector_scores_1_on_more_objects_than_cocos_limit():
    boxes = np.array([[x, y, x + 5, y + 5] for x in range(0, 150, 10) for y in range(0, 150, 10)])
    labels = [{"category_id": 0, "bbox": [x, y, 5, 5], "iscrowd": 0} for x, y, _, _ in boxes]
    photo, count = Photo(Path(), labels, (150, 150)), len(boxes)
    geometry = Geometry(150, 150, 150, 150, 0, 0, 150, 150, (1, 1))
    scorer = BoxScorer(Dataset([photo], {0: "dot"}))
    scorer.add(photo, Detections(boxes, np.ones(count), np.zeros(count, int), ["dot"], geometry))
    assert scorer.scores().headline == ("map", pytest.approx(1))
