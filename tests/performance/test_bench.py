"""These tests check what `bench` reports. None of them judges a speed."""

import runpy
import sys
import time

import numpy as np
import pytest
from PIL import Image

from preproc_gen.performance.bench import load_patterns, summary, workloads
from preproc_gen.performance.bench.free_networks import FREE_NETWORKS
from preproc_gen.performance.bench.measurement import Measurement, Round, interleave
from preproc_gen.protocol.errors import ServerError
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import cli, cli_json, generate, refusal
from tests.support.decoding import decoded
from tests.support.images import photo

QUICK = ["--rounds=2", "--seconds=0", "--bursts=2"]
SMALL_LOAD = [*QUICK, "--concurrency=2", "--images=a.jpg"]
SMALL = [*SMALL_LOAD, "--set=serving.instances=1"]


@pytest.fixture(autouse=True)
def one_photo(here):
    (here / "a.jpg").write_bytes(photo())


@pytest.mark.slow
def test_every_contender_is_measured_at_every_size(monkeypatch):
    monkeypatch.setattr(workloads, "SIZES", ((640, 427), (1920, 1080)))
    flags = ["--concurrency=2", "--cores=1", "--set=serving.instances=1", "--chart=chart.png"]
    report = cli_json("bench", *QUICK, *flags)
    assert report["setting"]["device"] == "cpu" and "Triton 2.51" in report["setting"]["server"]
    rows = {(row["where"], row["contender"], row["workload"]): row for row in report["results"]}
    # There are five contenders in process and four on the server, at two sizes.
    assert len(rows) == (5 + 4) * 2
    for row in rows.values():
        assert row["images_per_second"] > 0 and row["peak_megabytes"] > 0
        assert row["p99_ms"] >= row["p50_ms"] > 0 and row["spread"] >= 0
        if "generated" in row["contender"] or "OpenCV" in row["contender"]:
            assert row["error_levels"] <= 1
    assert rows["in process", "usual DALI recipe", "1920x1080"]["error_levels"] > 10
    assert rows["server", "OpenCV on the client", "640x427"]["bytes_sent"] == 4 * 3 * 640 * 640
    assert rows["server", "generated", "640x427"]["bytes_sent"] < 200_000
    assert Image.open("chart.png").width > 1000
    assert len(report["host_work"]) == 6 and report["bursts"][0]["p99_ms"] > 0
    assert all(row["graph_ms"] > 0 and row["guard_ms"] > 0 for row in report["host_work"])


@pytest.mark.slow
def test_a_whole_model_is_fused_and_timed_step_by_step():
    model = ["--model", networks.colour_detector("m.onnx"), "--engine=python"]
    report = cli_json("bench", *SMALL, *model)
    contenders = {row["contender"] for row in report["results"]}
    assert contenders == {"generated", "generated, no server", "OpenCV and onnxruntime"}
    steps = {row["step"].removeprefix("letterbox_"): row for row in report["steps"]}
    assert list(steps) == ["preprocess", "model", "postprocess"]
    assert all(row["compute_ms"] > 0 for row in steps.values())
    assert report["setting"]["pipeline"].endswith("fused")


@pytest.mark.slow
def test_a_free_network_on_dali_has_both_hand_written_ensembles():
    report = cli_json("bench", *SMALL, "--free=detector", "--no-fuse")
    rates = {row["contender"]: row["images_per_second"] for row in report["results"]}
    assert list(rates) == ["generated", "ensemble by hand", "ensemble by hand, OpenCV"]
    assert all(rates.values()) and "fused" not in report["setting"]["pipeline"]


@pytest.mark.slow
def test_the_summary_puts_each_ratio_beside_its_baseline(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    monkeypatch.setattr(workloads, "SIZES", ((96, 64),))
    monkeypatch.setattr(summary, "_OVERLOAD_TIMEOUT_SECONDS", 0.5)
    text = cli("bench", *QUICK, "--summary", "--engine=python").stdout
    for words in ("same map", "Pillow and NumPy", "at 96x64", "stalled", "share of the peak"):
        assert words in text


@pytest.mark.slow
def test_a_running_server_is_measured_on_the_users_images(here):
    generate("models", "letterbox", "--size=96", "--engine=python")
    model = ["--model", networks.colour_classifier("c.onnx"), "--stretch"]
    generate("models", "whole", *model, "--engine=python")
    with LocalServer(here / "models") as server:
        text = cli("bench", *SMALL_LOAD, "--url", server.url).stdout
        whole = cli_json("bench", *SMALL_LOAD, "--url", server.url, "--name=whole")
    assert {row["step"]: row["requests"] for row in whole["steps"]}["whole_model"] >= 4
    assert all(words in text for words in ("your images", "bare tritonclient", "--write-rivals"))


def test_bad_flags_and_files_are_refused(here):
    assert "--free contradicts --preset" in refusal("bench", "--free=detector", "--preset=clip")
    assert "--summary contradicts --size" in refusal("bench", "--summary", "--size=64")
    (here / "a.jpg").write_text("text")
    assert "a.jpg" in refusal("bench", "--images=a.jpg")


def test_the_segmenters_baseline_computes_the_same_map(monkeypatch):
    # The baseline imports Triton's module but `class_map` does not use it, so any module will do.
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", np)
    baseline = runpy.run_module("preproc_gen.performance.bench.baseline_models.decode.model")
    shape = FREE_NETWORKS["segmenter"].output_shape
    logits = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    file = np.frombuffer(photo(180, 320), np.uint8)
    geometry = [180, 320, 288, 512, 112, 0, 512, 512]
    generated = decoded("semantic", {"map": logits}, geometry)["class_map"]
    assert (baseline["class_map"](logits, file, interpolates=True) == generated).mean() > 0.999
    assert (baseline["class_map"](logits, file, interpolates=False) == generated).mean() < 0.9


def test_a_burst_that_stalls_is_counted():
    # After a warm-up burst of four requests, one request of the three timed bursts is slow.
    pauses = iter([0] * 4 + [0.6] + [0] * 11)
    row = load_patterns.measure_bursts(lambda _: time.sleep(next(pauses)), [b""], 3)
    assert row["stalled"] >= 1 and row["p99_ms"] > 500


def test_only_results_that_come_in_time_are_useful():
    def shed():
        raise ServerError("overloaded")

    assert load_patterns.useful_throughput(shed, 50, 0.05, 0.1) == 0
    assert load_patterns.useful_throughput(lambda: time.sleep(0.06), 50, 0.05, 0.1) == 0


def test_rounds_are_interleaved_and_compared_one_by_one():
    order, rates = [], {"a": iter([10, 100, 30]), "b": iter([5, 50, 10])}

    def run(name):
        order.append(name)
        return Round(next(rates[name]), [0.001, 0.003])

    generated, baseline = (Measurement("here", 1, "images", name) for name in "ab")
    interleave([lambda: run("a"), lambda: run("b")], [generated, baseline], 3)
    row = baseline.as_json(generated)
    assert "".join(order) == "abbaab"
    assert (row["images_per_second"], row["spread"], row["generated_speedup"]) == (10, 4.5, 2)
