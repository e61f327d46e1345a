"""Each way in which a server or its files can differ from the spec must fail, with its cause."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal
from tests.support.images import photo

pytestmark = pytest.mark.slow

QUICK = [FEWER_CASES, "--decoder=yolov8", "--stretch", "--no-fuse"]
NAMES = ["sound", "threshold", "old_spec", "old_model", "bias", "version", "code", "blind"]


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def raise_threshold(repository, name):
    edit(repository / f"{name}_postprocess" / "config.pbtxt", ": 0.25", ": 0.9")


def ignore_threshold(repository, name):
    code = repository / f"{name}_postprocess/1/runtime/postprocessors/boxes.py"
    edit(code, 'get("score_threshold", self.score_threshold)', 'get("score_threshold", 0.9)')


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    """A sound repository, and the server of a copy with one fault in each pipeline."""
    folder = tmp_path_factory.mktemp("served")
    local, served, model = (
        folder / "local",
        folder / "served",
        networks.colour_detector(folder / "m.onnx"),
    )
    for name in NAMES:
        file = networks.colour_detector(folder / "blind.onnx", gain=0) if name == "blind" else model
        generate(local, name, "--model", file, *QUICK)
    shutil.copytree(local, served)
    raise_threshold(served, "threshold")
    networks.colour_detector(served / "bias_model" / "1" / "model.onnx", bias=(0, 0.01, 0))
    shutil.copytree(served / "version_dali" / "1", served / "version_dali" / "2")
    ignore_threshold(served, "code")
    generate(local, "old_spec", "--model", model, *QUICK, "--color=bgr")
    generate(local, "old_model", "--model", networks.colour_detector(model, gain=0.99), *QUICK)
    with LocalServer(served) as server:
        yield local, server


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("threshold", "settings", "score_threshold is 0.9, where the spec has 0.25"),
        ("old_spec", "stale_server", "tensor.color is rgb, where the repository has bgr"),
        ("old_model", "stale_server", "Restart it"),
        ("bias", "served_model", "'out'[0, 5, "),
        ("version", "version", "version 2 of 'version_dali'"),
        ("code", "postprocessing", "'code_postprocess'"),
    ],
)
def test_a_fault_on_the_server_fails_with_its_cause(setting, name, cause, words):
    local, server = setting
    report = cli_json("verify", local, "--url", server.url, "--name", name, status=1)
    assert report["problems"][0]["cause"] == cause
    assert words in report["problems"][0]["message"]


def verdict(*arguments, status=0):
    return cli("verify", *arguments, status=status).stdout.splitlines()[-1]


def test_the_verdict_says_what_was_not_compared(setting, here):
    local, server = setting
    over_http = f"--url=http://127.0.0.1:{server.ports.http}"
    assert verdict(local, over_http, "--name=sound").endswith("cases match the reference.")
    assert "was not compared with its file" in verdict(over_http, "--name=sound")
    assert "found nothing in the built-in images" in verdict(local, over_http, "--name=blind")
    assert verdict(over_http, "--name=threshold", status=1).startswith("FAIL")


def test_photos_in_which_the_model_finds_nothing_fail(setting, here):
    local, server = setting
    (here / "a.jpg").write_bytes(photo())
    flags = ["--url", server.url, "--images=a.jpg"]
    # With the model's file and without it.
    for folder in ([local], []):
        assert cli_json("verify", *folder, *flags, "--name=sound")["ok"]
        report = cli_json("verify", *folder, *flags, "--name=blind", status=1)
        assert [problem["cause"] for problem in report["problems"]] == ["not_compared"]


def test_a_real_detector_with_the_wrong_preset_fails_on_real_photos(data, here):
    flags = ["--model", data / "yolox_nano/yolox_nano.onnx", "--engine=python"]
    flags += ["--set=limits.megapixels=0.5", "--decoder=yolox"]
    photos = sorted((data / "coco/images").glob("*.jpg"))[:3]
    cli("generate", *flags, "--preset=rtmdet")
    assert "found nothing in your photos" in verdict("--images", *photos, status=1)
    cli("generate", *flags, "--preset=yolox")
    assert verdict("--images", *photos).endswith("cases match the reference.")


@pytest.mark.parametrize("fuse", ["--fuse", "--no-fuse"])
def test_a_model_with_no_decoder_is_compared_too(fuse, here):
    (here / "a.jpg").write_bytes(photo())
    model = networks.colour_classifier("m.onnx")
    cli("generate", "--model", model, "--decoder=none", "--stretch", FEWER_CASES, fuse)
    report = cli_json("verify", "--images=a.jpg")
    assert report["cases"][-1]["detections"] == {"matched": 1, "unmatched": 0}


def test_one_images_flag_takes_every_photo_after_it(setting, here):
    local, server = setting
    (here / "more").mkdir()
    for name in ("a.jpg", "b.jpg", "more/c.jpg"):
        (here / name).write_bytes(photo())
    flags = ["--url", server.url, "--name=sound"]
    report = cli_json("verify", *flags, "--images", "a.jpg", "b.jpg", "more", local)
    assert [case["name"] for case in report["cases"][-3:]] == ["a.jpg", "b.jpg", "more/c.jpg"]
    assert report["cases"][-1]["detections"]["matched"]
    assert "after --images" in refusal("verify", "a.jpg", *flags)


FAULTS = {
    "settings": lambda folder: raise_threshold(folder, "letterbox"),
    "weights": lambda folder: networks.colour_detector(
        folder / "letterbox_model/1/model.onnx", gain=0
    ),
    "version": lambda folder: (folder / "letterbox_preprocess" / "2").mkdir(),
    "postprocessing": lambda folder: ignore_threshold(folder, "letterbox"),
    "edited": lambda folder: edit(folder / "letterbox/config.pbtxt", "version: -1", "version: 1"),
    "missing": lambda folder: (folder / "letterbox_postprocess/1/model.py").unlink(),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_on_disk_fails_with_its_cause(cause, here):
    cli("generate", "--model", networks.colour_detector("m.onnx"), *QUICK)
    FAULTS[cause](here / "model_repository")
    report = cli_json("verify", status=1)
    problem = report["problems"][0]
    assert problem["cause"] == cause and report["verdict"] == f"FAIL: {problem['message']}"


def test_tuning_a_config_is_no_fault(here):
    cli("generate", "--model", networks.colour_detector("m.onnx"), *QUICK)
    edit("model_repository/letterbox_postprocess/config.pbtxt", "count: ", "count: 1")
    assert verdict().startswith("PASS")


def test_a_run_of_no_cases_fails(here):
    cli("generate", "--set=limits.megabytes=0.000001")
    assert "limits.megabytes is 1e-06" in verdict(status=1)


@pytest.mark.parametrize("fuse", ["--fuse", "--no-fuse"])
def test_an_infinite_output_value_does_not_hide_a_wrong_network(fuse, here):
    def with_masked_class(path, gain):
        graph = """(float[N,3,32,32] x) => (float[N,3] logits) {
            axes = Constant <value_ints = [2, 3]> ()
            means = ReduceMean <keepdims = 0> (x, axes)
            scaled = Mul(means, gain)
            logits = Add(scaled, mask) }"""
        weights = {"gain": np.float32([gain]), "mask": np.float32([0, 0, -np.inf])}
        return networks.save(here / path, graph, weights=weights)

    flags = [FEWER_CASES, "--decoder=none", "--stretch", "--engine=python", fuse]
    generate(here / "local", "a", "--model", with_masked_class("right.onnx", 1), *flags)
    generate(here / "other", "a", "--model", with_masked_class("wrong.onnx", 2), *flags)
    shutil.copytree("local", "served")
    shutil.copytree("other/a_model/1", "served/a_model/1", dirs_exist_ok=True)
    assert cli_json("verify", "local")["ok"]
    with LocalServer(here / "served") as server:
        assert not cli_json("verify", "local", "--url", server.url, status=1)["ok"]
