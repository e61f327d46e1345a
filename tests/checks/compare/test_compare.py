"""`preproc-gen compare` and the changes that `generate --new-version` prints, with no server."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support import networks
from tests.support.commands import cli, cli_json, generate, refusal

SMALL = ["--engine=python", "--preset=ultralytics"]
LABELS = "--set=model.labels=[red, green, blue]"
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


@pytest.fixture
def photos(here):
    """Write a folder for each colour, with one plain photo in it."""
    for name, colour in COLOURS.items():
        (here / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (20, 20), colour).save(here / "photos" / name / f"{name}.png")
    return "photos"


def add_detector(repository, *flags, **weights):
    """Add a version of the pipeline `p` whose network is a detector of colours."""
    model = networks.colour_detector(Path("detector.onnx"), **weights)
    flags = ["--model", model, "--decoder=yolov8", "--new-version", *SMALL, *flags]
    return generate(repository, "p", *flags)


def add_classifier(repository, *flags):
    """Add a version of the pipeline `p` whose network is a classifier of colours."""
    model = networks.colour_classifier(Path("classifier.onnx"))
    flags = ["--model", model, "--decoder=classifier", LABELS, "--new-version", *SMALL, *flags]
    return generate(repository, "p", *flags)


def causes(report):
    """Return the cause of each problem in a JSON report."""
    return [problem["cause"] for problem in report["problems"]]


def test_versions_and_repositories_are_compared(photos):
    add_detector("models")
    add_detector("models", gain=0.99)
    report = cli_json("compare", "models", "--images", photos)
    assert (report["baseline"]["version"], report["candidate"]["version"]) == (1, 2)
    assert report["agreement"]["boxes"] == {"fraction": 1, "agreeing": 3, "compared": 3}
    assert report["ok"] and report["changes"]["networks"] and "CPU" in report["candidate"]["ran_on"]

    add_detector("swapped", "--color=bgr")
    command = ["compare", "models", "swapped", "--images", photos]
    report = cli_json(*command, status=1)
    assert report["agreement"]["boxes"]["agreeing"] == 1 and causes(report) == ["disagreement"]
    assert report["changes"]["settings"] == ['tensor.color: "rgb" -> "bgr"']
    assert "ACCEPTED" in cli(*command, "--accept-changes").stdout
    cli(*command, "--min-agreement=0.3")


def test_a_comparison_of_nothing_does_not_pass(photos, here):
    add_detector("models")
    add_detector("models", gain=0.99)
    Image.new("RGB", (20, 20)).save("black.png")
    (here / "text.jpg").write_text("not a photo")
    for photo, reason in [("black.png", "neither pipeline finds"), ("text.jpg", "no image gave")]:
        report = cli_json("compare", "models", "--images", photo, status=1)
        assert causes(report) == ["not_compared"] and reason in report["verdict"]
    assert "1 of 4 images were left out" in (
        cli("compare", "models", "--images", photos, "text.jpg").stdout
    )


def test_a_candidate_that_fails_on_one_photo_does_not_pass(photos):
    add_classifier("models")
    # Its square root is NaN for the red photo alone.
    graph = """(float[N,3,32,32] x) => (float[N,3] logits) {
        means = ReduceMean <keepdims = 0> (x, axes)
        room = Sub(limits, means)
        root = Sqrt(room)
        nothing = Sub(root, root)
        scaled = Mul(means, nine)
        logits = Add(scaled, nothing) }"""
    weights = {"axes": np.array([2, 3]), "limits": np.float32([0.999, 2, 2]), "nine": np.float32(9)}
    add_classifier("models", "--model", networks.save(Path("nan.onnx"), graph, weights=weights))
    report = cli_json("compare", "models", "--images", photos, status=1)
    assert causes(report) == ["failed_images"] and "red.png" in report["verdict"]
    assert report["images"] == 2


def test_a_drop_in_accuracy_needs_a_higher_max_drop(photos):
    add_classifier("models")
    add_classifier("models", "--color=bgr")
    command = ["compare", "models", "--annotations", photos, "--accept-changes"]
    report = cli_json(*command, status=1)
    (score,) = report["accuracy"]
    assert (score["measure"], score["baseline"]) == ("top1", 1)
    assert score["drop"] == pytest.approx(200 / 3)
    cli(*command, "--max-drop=66", status=1)
    cli(*command, "--max-drop=67")


def test_classes_that_match_only_by_number_are_not_scored(photos, here):
    add_detector("models", LABELS)
    add_detector("models")
    (here / "labels").mkdir()
    (here / "labels/red.txt").write_text("0 0.25 0.5 0.5 1")
    command = ["compare", "models", "--images", f"{photos}/red", "--annotations=labels"]
    assert "matched by name" in refusal(*command, "--accept-changes")


def test_a_later_stage_is_compared_and_must_be_reached(photos, here):
    def add_version(*stage_lines, gain=9):
        model = onnx.load(networks.colour_classifier(here / "kind.onnx"))
        gains = onnx.numpy_helper.from_array(np.eye(3, dtype=np.float32) * gain, "gain")
        model.graph.initializer[0].CopyFrom(gains)
        onnx.save(model, "kind.onnx")
        lines = ["name: kind", "preset: ultralytics", "model: {path: kind.onnx}", *stage_lines]
        (here / "kind.yaml").write_text("\n".join(lines))
        add_detector("models", LABELS, "--then=kind.yaml")

    only_red = "region: {classes: [red]}"
    add_version(only_red)
    add_version(only_red, gain=-9)
    report = cli_json("compare", "models", "--images", photos, status=1)
    fractions = {name: part["fraction"] for name, part in report["agreement"].items()}
    assert (fractions["boxes"], fractions["kind.classes"]) == (1, 0)
    report = cli_json("compare", "models", "--images", f"{photos}/blue", status=1)
    assert causes(report) == ["not_compared"] and "'kind'" in report["verdict"]


def test_raw_outputs_and_pixels_are_compared(photos):
    for flags in ([], ["--color=bgr"]):
        add_classifier("raw", "--decoder=none", "--set=model.labels=null", *flags)
        generate("pixels", "p", "--size=16", "--new-version", *SMALL, *flags)
    for repository, part in [("raw", "output 'logits'"), ("pixels", "pixels")]:
        report = cli_json("compare", repository, "--images", photos, status=1)
        assert list(report["agreement"]) == [part] and report["agreement"][part]["agreeing"] == 1
    report = cli_json("compare", "raw", "pixels", "--images", photos, status=1)
    assert "not_compared" in causes(report)


def test_tensorrt_is_never_compared_on_the_cpu(photos):
    add_detector("models")
    generated = add_detector(
        "models", "--device=gpu", "--accelerator=tensorrt", "--precision=float16"
    )
    assert "under tensorrt in float16" in generated.stdout
    assert "TensorRT" in refusal("compare", "models", "--images", photos, "--accept-changes")


def test_generate_prints_what_differs_from_the_live_version(here):
    add_detector("models", LABELS, "--base64", "--mask", "--no-fuse")
    fused = add_detector("models", LABELS, "--base64", "--mask", "--fuse")
    assert "model.fuse: false -> true" in fused.stdout
    assert "network is different" not in fused.stdout and "--accept-changes" not in fused.output

    reduced = add_detector("models", "--set=model.score_threshold=0.5", gain=0.9)
    for line in [
        "The endpoint 'p_base64' is removed",
        "These outputs are removed: ",
        "The labels are removed",
        "The network is different",
        "model.score_threshold: 0.25 -> 0.5",
    ]:
        assert line in reduced.stdout
    assert "--accept-changes" in reduced.stderr
    reordered = add_detector("models", "--set=model.labels=[green, red, blue]")
    assert "class 0 'red' becomes 'green'" in reordered.stdout


def test_bad_input_is_explained(photos):
    add_detector("models")
    command = ["compare", "models", "--images", photos]
    assert "--images" in refusal("compare", "models")
    assert "are both version 1" in refusal(*command)
    assert "no generated pipeline" in refusal("compare", "models", "absent", "--images", photos)
    add_detector("models", gain=0.99)
    assert "p_v7" in refusal(*command, "--candidate-version=7")
    assert "no such file" in refusal(*command, "absent.jpg")
    assert "nan" in refusal(*command, "--max-drop=nan")
    warnings = cli(*command, "--max-drop=3", "--ssl").stderr
    assert "--max-drop has no effect" in warnings and "--ssl has no effect" in warnings


def test_yolox_passes_in_float16_and_fails_when_quantised_with_the_defaults(data, here):
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.float16 import convert_float_to_float16

    original = data / "yolox_nano/yolox_nano.onnx"
    onnx.save(convert_float_to_float16(onnx.load(original), keep_io_types=True), "half.onnx")
    quantize_dynamic(original, "quantised.onnx")
    for model in (original, "half.onnx", "quantised.onnx"):
        flags = ["--model", model, "--preset=yolox", "--engine=python", "--new-version"]
        generate("models", "p", *flags)
    command = ["compare", "models", "--images", *sorted((data / "coco/images").iterdir())[:4]]
    cli(*command, "--candidate-version=2", "--min-agreement=0.9")
    report = cli_json(*command, status=1)
    assert report["agreement"]["boxes"]["fraction"] < 0.1
