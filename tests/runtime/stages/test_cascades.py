"""These tests run pipelines that detect objects, and then classify or embed each box."""

import asyncio
import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
import yaml

import preproc_gen
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.client import AsyncClient, Client, ImageError, InputError, InputWarning
from preproc_gen.operations.doctor import checkup
from preproc_gen.operations.host import Host
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.twin import write_cpu_twin
from tests.support.commands import cli, cli_json, refusal, snapshot
from tests.support.images import encoded
from tests.support.servers import stock_infer

ENGINES = ["dali", "python"]
SMALL = {"limits": {"megapixels": 0.02}, "serving": {"instances": 1}}


def spotted(count, seed=0):
    """Return dim noise with `count` bright cells, each of which is one detection."""
    rng = np.random.default_rng([count, seed])
    rgb = rng.integers(0, 90, (64, 64, 3), np.uint8)
    for cell in rng.permutation(1024)[:count]:
        top, left = np.multiply(divmod(cell, 32), 2)
        rgb[top : top + 2, left : left + 2, rng.integers(3)] = rng.integers(160, 256)
    return rgb


def cascade_spec(specs, name, engine, **overrides):
    """Return the spec of the spot detector, followed by two embedders and a classifier."""
    later = [
        specs["look"] | {"region": {"margin": 1.25}},
        specs["fixed"],
        specs["colour"] | {"region": {"classes": ["red"], "max_regions": 5}},
    ]
    return specs["spots"] | SMALL | {"name": name, "engine": engine, "then": later} | overrides


@pytest.fixture(scope="module")
def models(specs, tmp_path_factory):
    """Return a repository that has one cascade for each engine, named after that engine."""
    folder = tmp_path_factory.mktemp("cascades")
    for engine in ENGINES:
        preproc_gen.generate(
            cascade_spec(specs, engine, engine, serving={"instances": 1, "base64": True}), folder
        )
    return folder


@pytest.fixture(scope="module")
def lone_embedders(specs, tmp_path_factory):
    """Return, for each engine, a client of a pipeline that has only the embedder."""
    folder = tmp_path_factory.mktemp("embedders")
    # A later stage is not fused, and fusing changes the last bit of the normalised pixels.
    unfused = specs["look"] | {"model": specs["look"]["model"] | {"fuse": False}}
    names = [
        preproc_gen.generate(unfused | {"name": engine, "engine": engine}, folder)
        for engine in ENGINES
    ]
    return {name: Client.local(folder, name) for name in names}


@pytest.fixture(scope="module")
def server(models):
    with LocalServer(models) as running:
        yield running


def assert_stages_match(detections, rgb, count, embedder):
    """Assert that there are `count` boxes, and that each stage's results fit their own crops."""
    assert len(detections) == count
    assert [len(results) for results in detections.stages.values()] == [count] * 3
    for name, margin in (("look", 1.25), ("fixed", 0)):
        for index in range(0, count, 1 + count // 6):
            start, end = detections.boxes[index].reshape(2, 2)
            left, top = np.floor(start - margin * (end - start)).clip(0).astype(int)
            right, bottom = np.ceil(end + margin * (end - start)).astype(int)
            assert np.array_equal(
                detections.stages[name][index], embedder.embed(rgb[top:bottom, left:right])[0]
            )
    classified = [index for index, result in enumerate(detections.stages["colour"]) if result]
    red_boxes = [index for index, label in enumerate(detections.labels) if label == "red"]
    assert classified == red_boxes[:5]
    assert all(detections.stages["colour"][index].labels[0] == "red" for index in classified)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("count", [0, 1, 4, 40])
def test_each_result_equals_that_of_its_crop_sent_alone(models, lone_embedders, engine, count):
    rgb = spotted(count)
    assert_stages_match(
        Client.local(models, engine).detect(encoded(rgb))[0], rgb, count, lone_embedders[engine]
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_box_of_one_pixel_reaches_the_later_stage(models, engine):
    (detections,) = Client.local(models, engine).detect(np.full((1, 1, 3), (255, 0, 0), np.uint8))
    assert np.array_equal(detections.stages["fixed"][0], np.repeat([1, 0, 0], 16))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_server_keeps_results_apart_among_varying_counts_and_bad_files(
    server, lone_embedders, engine
):
    counts = np.random.default_rng(0).choice([0, 0, 1, 2, 3, 7, 8, 9, 17], 24).tolist()
    counts[15] = 300
    images = [spotted(count, seed) for seed, count in enumerate(counts)]
    # Each good file is followed by a truncated copy.
    files = [file for rgb in images for file in (encoded(rgb), encoded(rgb)[:-40])]
    results = list(Client(server.url, engine, concurrency=6).iter_detect(files))
    assert all(isinstance(result, ImageError) for result in results[1::2])
    for detections, rgb, count in zip(results[::2], images, counts, strict=True):
        assert_stages_match(detections, rgb, count, lone_embedders[engine])


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_stock_clients_verify_status_and_bench_work_with_stages(server, models, engine, here):
    stock, file = tritonclient.grpc.InferenceServerClient(server.url), encoded(spotted(4))
    text = np.array([[base64.b64encode(png)] for png in (file, encoded(spotted(0)))], object)
    reply = stock_infer(stock, f"{engine}_base64", image=text)
    assert reply.as_numpy("look.parent")[..., 1].tolist() == [[0, 1, 2, 3], [-1] * 4]
    assert stock_infer(stock, engine, ["look.vector"], image=file).as_numpy(
        "look.vector"
    ).shape == (1, 4, 48)

    def refused():
        with pytest.raises(Exception, match="image refused"):
            stock_infer(stock, engine, image=b"junk")

    with ThreadPoolExecutor(2) as pool:
        bad, good = pool.submit(refused), pool.submit(stock_infer, stock, engine, image=file)
        assert not bad.result() and good.result().as_numpy("count") == 4

    async def detected():
        async with AsyncClient(f"http://127.0.0.1:{server.ports.http}", engine) as client:
            return (await client.detect(file))[0]

    assert np.array_equal(asyncio.run(detected()).stages["look"], reply.as_numpy("look.vector")[0])
    server_flags = ["--url", server.url, "--name", engine]
    (here / "a.png").write_bytes(encoded(spotted(20)))
    assert cli("verify", models, *server_flags, "--images=a.png").stdout.endswith(
        "the reference.\n"
    )
    bench_report = cli_json(
        "bench", *server_flags, "--images=a.png", "--rounds=1", "--seconds=0", "--concurrency=1"
    )
    (row,) = cli_json("status", *server_flags)["pipelines"]
    for steps, key in ((bench_report["steps"], "step"), (row["steps"], "model")):
        assert {step[key]: step["requests"] for step in steps}[f"{engine}_look_model"] > 0


# For each fault: the cause that `verify` must report, a file, and the code to replace in it.
FAULTS = {
    "shifted crop": (
        "cut",
        "windows.py",
        "left, top, right, bottom = self.frame",
        "left, top, right, bottom = np.add(self.frame, [-(self.frame[0] > 0), 0] * 2)",
    ),
    "swapped channels": (
        "cut",
        "stage.py",
        "crop = window.cut(photo)",
        "crop = window.cut(photo)[..., :: -1 if self.stage.regions else 1].copy()",
    ),
    "wrong box": (
        "cut",
        "cascade.py",
        "zip(windows_by_parent, stage_results,",
        "zip(reversed(windows_by_parent), stage_results,",
    ),
    "wrong result": ("stage", "stage.py", "_image(outputs, row,", "_image(outputs, 0,"),
    "wrong class": ("regions", "regions.py", "in self.classes", "not in self.classes"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_verify_fails_a_planted_fault(models, fault, here):
    cause, file, old, new = FAULTS[fault]
    path = shutil.copytree(models, here / "models") / "python_stages/1/runtime/stages" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    (here / "a.png").write_bytes(encoded(spotted(6)))
    report = cli_json("verify", "models", "--name=python", "--images=a.png", status=1)
    assert cause in [problem["cause"] for problem in report["problems"]]
    assert not report["cases"][-1]["ok"]


@pytest.mark.slow
def test_a_gpu_pipeline_serves_as_its_cpu_twin_and_stages_deploy_and_roll_back(
    specs, lone_embedders, here
):
    preproc_gen.generate(
        cascade_spec(specs, "gpu", "dali", serving={"device": "gpu", "threads": 1}), "gpu"
    )
    preproc_gen.generate(specs["spots"] | SMALL | {"name": "a", "engine": "python"}, "models")
    write_cpu_twin(here / "gpu", find_manifest(here / "gpu", None), here / "models")
    assert "opencv" in (here / "gpu/Dockerfile").read_text()
    with LocalServer(here / "models", model_control=True) as server:
        assert_stages_match(
            Client(server.url, "gpu").detect(spotted(20))[0],
            spotted(20),
            20,
            lone_embedders["dali"],
        )
        stock = tritonclient.grpc.InferenceServerClient(server.url)
        (crops,) = stock.get_inference_statistics("gpu_look_crops").model_stats
        assert crops.inference_count == 20
        preproc_gen.generate(cascade_spec(specs, "a", "python"), "models", new_version=True)
        cli("deploy", "models", "--name=a", "--url", server.url, "--accept-changes")
        assert_stages_match(
            Client(server.url, "a").detect(spotted(3))[0], spotted(3), 3, lone_embedders["python"]
        )
        cli("deploy", "models", "--name=a", "--url", server.url, "--rollback")
        assert Client(server.url, "a").detect(spotted(3))[0].stages == {}


def test_stages_from_spec_files_work_with_regenerate_doctor_and_infer(specs, models, here):
    for name in ("spots", "colour", "look"):
        (here / f"{name}.yaml").write_text(
            yaml.dump(json.loads(json.dumps(specs[name], default=str)))
        )
    cli(
        "generate",
        "spots.yaml",
        "--then",
        "colour.yaml",
        "--then",
        "look.yaml",
        "--engine=python",
        "--fuse",
    )
    before = snapshot("model_repository")
    cli("regenerate")
    assert snapshot("model_repository") == before
    large_host = Host(False, [], None, True, 1 << 40, 1 << 40, [])
    findings = checkup(here / "model_repository", None, large_host).repository
    assert {finding.level for finding in findings} == {"ok"}
    (here / "a.png").write_bytes(encoded(spotted(2)))
    line = cli_json("infer", "a.png", "--repository=model_repository", "--draw=out")
    assert [result["labels"][0] for result in line["stages"]["colour"]] == line["labels"]
    assert len(line["stages"]["look"][1]["vector"]) == 48
    text = cli("infer", "a.png", "--repository=model_repository").stdout
    assert f"{line['labels'][0]}: {line['labels'][0]} x" in text
    assert "how it was trained" in refusal(
        "generate", "spots.yaml", "--then", specs["look"]["model"]["path"]
    )
    (here / "loop.yaml").write_text((here / "look.yaml").read_text() + "then: [loop.yaml]")
    assert "stages of its own" in refusal("generate", "spots.yaml", "--then=loop.yaml")


def test_a_stage_can_follow_a_classifier_or_a_later_detector(specs, here):
    inner = specs["spots"] | {
        "name": "inner",
        "model": specs["spots"]["model"] | {"max_detections": 2},
    }
    later = [
        specs["colour"],
        specs["look"] | {"region": {"after": "colour", "classes": ["blue"]}},
        inner,
        specs["fixed"] | {"region": {"after": "inner"}},
    ]
    preproc_gen.generate(cascade_spec(specs, "a", "python", then=later), "models")
    (detections,) = Client.local("models").detect(spotted(9))
    has_vector = [vector is not None for vector in detections.stages["look"]]
    assert has_vector == [label == "blue" for label in detections.labels]
    for box, label, parts in zip(
        detections.boxes, detections.labels, detections.stages["inner"], strict=True
    ):
        assert (parts.boxes[:, :2] >= box[:2]).all() and (parts.boxes[:, 2:] <= box[2:]).all()
        assert parts.labels == [label] * 2
        # A vector has 16 values for each channel, and each channel is one class.
        brightest_channels = [vector.argmax() // 16 for vector in parts.stages["fixed"]]
        assert brightest_channels == parts.classes.tolist()


@pytest.mark.parametrize(
    ("region", "words"),
    [
        ({"classes": ["rad"]}, "Did you mean 'red'"),
        ({"after": "nobody"}, "no earlier stage"),
        ({"cut": "aligned"}, "five points"),
        ({"upside_down": 0.9}, "tells upright from upside down"),
    ],
)
def test_an_impossible_region_is_refused(specs, region, words, here):
    with pytest.raises(InputError, match=words):
        preproc_gen.generate(
            cascade_spec(specs, "a", "python", then=[specs["look"] | {"region": region}])
        )


def test_unused_settings_are_reported_and_unsupported_ones_refused(specs, here):
    with pytest.warns(InputWarning, match="the first spec sets"):
        preproc_gen.generate(cascade_spec(specs, "a", "python", then=[specs["look"] | SMALL]))
    with pytest.warns(InputWarning, match="for a later stage"):
        preproc_gen.generate(specs["look"] | {"region": {"margin": 1}})
    with pytest.raises(InputError, match="need a detector first"):
        preproc_gen.generate(specs["look"] | {"then": [specs["colour"]]})
    with pytest.raises(InputError, match="per_request"):
        preproc_gen.generate(cascade_spec(specs, "a", "python", per_request="fill"))
    with pytest.raises(InputError, match="is taken"):
        preproc_gen.generate(cascade_spec(specs, "a", "python", then=[specs["look"]] * 2))
