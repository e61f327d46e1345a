"""These tests check what `tune` tries, chooses and writes. None of them judges a speed."""

import pytest
from PIL import Image
from tritonclient.grpc import InferenceServerClient

from preproc_gen.build.graph.contents import pipeline_configs
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.performance.tuning.candidates import candidates, with_choice
from preproc_gen.performance.tuning.report import Point, Tuning
from preproc_gen.performance.tuning.run import write_choice
from preproc_gen.performance.tuning.trials import Trials
from preproc_gen.resolve.loading import user_layer
from preproc_gen.resolve.stages import resolve_pipeline, resolve_pipeline_again
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal, snapshot
from tests.support.images import photo

ONE, TWO = {"serving.instances": 1}, {"serving.instances": 2}


def tuning(present_rate, candidate_rate, present_rate_again, p99=None):
    """Return a report in which the present settings have a p99 of 10 ms, and the candidate 30."""
    rows = [(ONE, present_rate, 10), (TWO, candidate_rate, 30), (ONE, present_rate_again, 10)]
    return Tuning([Point(choice, 4, rate, ms, 0.01, 500) for choice, rate, ms in rows], [], p99)


def test_the_choice_respects_the_latency_limit_and_the_noise():
    assert tuning(100, 130, 101).verdict.startswith("Choose --set serving.instances=2: 130.0")
    assert tuning(100, 130, 101, p99=20).best.settings == ONE
    assert "noise, which is 20%" in tuning(100, 130, 120).verdict
    assert tuning(100, 130, 101, p99=5).exit_status == 1


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_candidates_vary_the_cores_and_the_networks_instances(device, here):
    settings = {"serving.device": device, "serving.cores": 2, "preset": "ultralytics"}
    settings["model.path"] = str(networks.colour_classifier("c.onnx"))
    spec = resolve_pipeline([user_layer(settings, "the test")]).spec
    choices = candidates(spec, 8)
    assert with_choice(spec, choices[0]).serving == spec.serving
    assert {choice["serving.cores"] for choice in choices} == {2, 4, 8}
    groups = [
        pipeline_configs(with_choice(spec, choice))["letterbox_model"].instance_group[0]
        for choice in choices
    ]
    assert {group.count for group in groups} >= ({1, 2, 4} if device == "gpu" else {1, 2, 8})


@pytest.fixture
def models(here):
    (here / "a.jpg").write_bytes(photo())
    generate(
        "models",
        "a",
        "--model",
        networks.colour_classifier("c.onnx"),
        "--engine=python",
        "--stretch",
        FEWER_CASES,
    )
    return here / "models"


@pytest.mark.slow
def test_tune_measures_on_a_local_server_within_its_budget_and_draws_a_chart(models):
    report = cli_json(
        "tune",
        models,
        "--images=a.jpg",
        "--budget=1",
        "--cores=2",
        "--chart=c.png",
        "--write",
        "--no-fuse",
    )
    assert report["written"] == "a" and not find_manifest(models, "a").spec.model.fuse
    assert [point["in_flight"] for point in report["points"]] == [1, 2, 4, 8] * 2
    assert "No time was left" in report["notes"][0] and Image.open("c.png").width > 500


@pytest.mark.slow
def test_tune_leaves_a_server_and_its_repository_as_they_were(models):
    before = snapshot(models)
    (models / "a@tune4/1").mkdir(parents=True)
    (models / "a@tune4/1/model.py").write_text("# left by a killed run")
    with LocalServer(models, model_control=True) as server:
        report = cli_json(
            "tune",
            models,
            "--url",
            server.url,
            "--images=a.jpg",
            "--budget=1",
            "--cores=1",
            "--p99=0.001",
            status=1,
        )
        # How many other settings fit into a budget depends on the machine, so one is loaded here.
        resolved = resolve_pipeline_again(find_manifest(models, "a").spec, models)
        with Trials(resolved, models, server.url, {}, [], [])._loaded({"serving.instances": 3}, 0):
            loaded = InferenceServerClient(server.url).get_model_config("a@tune0_preprocess")
            assert loaded.config.instance_group[0].count == 3
    assert "Nothing has a p99" in report["verdict"] and snapshot(models) == before
    with LocalServer(models) as server:
        assert "needs model control" in refusal("tune", models, "--url", server.url, status=3)
    assert snapshot(models) == before


def test_writing_regenerates_or_adds_a_version(models):
    write_choice(models, find_manifest(models, "a").spec, TWO | {"model.threads": 3})
    spec = find_manifest(models, "a").spec
    assert (spec.serving.instances, spec.model.threads) == (2, 3)
    cli(
        "generate",
        "-o",
        models,
        "--name=a",
        "--model=c.onnx",
        "--engine=python",
        "--stretch",
        "--new-version",
    )
    assert write_choice(models, find_manifest(models, "a").spec, ONE)[0].version == 3
    assert find_manifest(models, "a").spec.version == 1
