"""What the bench reports. Nothing here judges a speed."""

import pytest
from PIL import Image

from preproc_gen.performance.bench.measurement import Measurement, Round, interleave
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import cli, cli_json, generate, refusal
from tests.support.images import photo

pytestmark = pytest.mark.slow

QUICK = ["--rounds=2", "--seconds=0", "--concurrency=2"]


def test_every_contender_is_measured_at_every_size(here):
    report = cli_json("bench", *QUICK, "--cores=1", "--chart=chart.png")
    assert report["setting"]["device"] == "cpu" and "Triton 2.51" in report["setting"]["server"]
    rows = {(row["where"], row["contender"], row["workload"]): row for row in report["results"]}
    assert len(rows) == (5 + 4) * 4
    for row in rows.values():
        assert row["images_per_second"] > 0 and row["peak_megabytes"] > 0
        assert row["p99_ms"] >= row["p50_ms"] > 0 and row["spread"] >= 0
        if "generated" in row["contender"] or "OpenCV" in row["contender"]:
            assert row["error_levels"] <= 1
    assert rows["in process", "usual DALI recipe", "1920x1080"]["error_levels"] > 10
    assert rows["server", "OpenCV on the client", "640x427"]["bytes_sent"] == 4 * 3 * 640 * 640
    assert rows["server", "generated", "640x427"]["bytes_sent"] < 200_000
    assert Image.open("chart.png").width > 1000
    assert len(report["host_work"]) == 6
    assert all(row["graph_ms"] > 0 < row["guard_ms"] for row in report["host_work"])


def test_a_whole_model_is_timed_step_by_step_on_the_python_engine(here):
    (here / "a.jpg").write_bytes(photo())
    model = ["--model", networks.colour_detector(here / "m.onnx"), "--engine=python"]
    report = cli_json("bench", *QUICK, *model, "--images=a.jpg")
    assert {row["contender"] for row in report["results"]} == {
        "generated",
        "generated, no server",
        "OpenCV and onnxruntime",
    }
    steps = {row["step"].removeprefix("letterbox_"): row for row in report["steps"]}
    assert list(steps) == ["preprocess", "model", "postprocess"]
    assert all(row["compute_ms"] > 0 for row in steps.values())

    flags = ["--preset=clip", "--engine=python", "--no-server", "--cores=1", "--images=a.jpg"]
    rows = {row["contender"]: row for row in cli_json("bench", *QUICK, *flags)["results"]}
    assert rows["Pillow and NumPy"]["error_levels"] == 0 and rows["generated"]["error_levels"] <= 2


@pytest.mark.parametrize(
    "flags",
    ["detector --engine=dali --fuse", "classifier --engine=python", "segmenter --engine=python"],
)
def test_a_free_network_is_held_against_an_ensemble_by_hand(flags, here):
    (here / "a.jpg").write_bytes(photo())
    report = cli_json(
        "bench", *QUICK, "--images=a.jpg", "--set=serving.instances=1", "--free", *flags.split()
    )
    rates = {row["contender"]: row["images_per_second"] for row in report["results"]}
    assert list(rates) == ["generated", "ensemble by hand"] and all(rates.values())


def test_any_server_with_your_own_images(here):
    generate("models", "letterbox", "--size=96")
    generate("models", "whole", "--model", networks.colour_classifier("c.onnx"), "--engine=python")
    (here / "a.jpg").write_bytes(photo())
    with LocalServer(here / "models") as server:
        text = cli("bench", *QUICK, "--images=a.jpg", "--url", server.url).stdout
        whole = cli_json("bench", *QUICK, "--images=a.jpg", "--url", server.url, "--name=whole")
    assert {row["step"]: row["requests"] for row in whole["steps"]}["whole_model"] >= 4
    assert all(words in text for words in ("your images", "bare tritonclient", "--write-rivals"))
    (here / "a.jpg").write_text("text")
    assert "a.jpg" in refusal("bench", "--images=a.jpg")


def test_rounds_are_interleaved_and_compared_one_by_one():
    order, rates = [], {"a": iter([10, 100, 30]), "b": iter([5, 50, 10])}

    def run(name):
        return lambda: order.append(name) or Round(next(rates[name]), [0.001, 0.003])

    ours, theirs = (Measurement("here", 1, "images", name) for name in "ab")
    interleave([run("a"), run("b")], [ours, theirs], 3)
    row = theirs.as_json(ours)
    assert "".join(order) == "abbaab"
    assert (row["images_per_second"], row["spread"], row["generated_speedup"]) == (10, 4.5, 2)
