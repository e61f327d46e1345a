"""These tests run a repository in this process, and expect the results that a server gives."""

import asyncio
import json
import multiprocessing
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import preproc_gen
from preproc_gen.client import AsyncClient, Client, ImageError, InputError, InputWarning
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import cli, cli_json, generate, refusal, snapshot
from tests.support.images import encoded, noise, photo

ENGINES = ["dali", "python"]
MAGENTA = encoded(np.full((64, 64, 3), (255, 0, 170), np.uint8))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    detector = networks.colour_detector(folder / "d.onnx")
    classifier = networks.colour_classifier(folder / "c.onnx")
    for engine in ENGINES:
        flags = ["--engine", engine, "--model"]
        generate(folder / "models", f"boxes_{engine}", *flags, detector, "--decoder=yolov8")
        generate(folder / "models", f"classes_{engine}", *flags, classifier, "--preset=vit")
    return folder / "models"


@pytest.mark.slow
def test_a_long_run_equals_the_servers_bit_for_bit(repository):
    files = [encoded(noise(40 + index % 7, 50 + index % 5), "JPEG") for index in range(60)]
    before = snapshot(repository)
    with LocalServer(repository) as server:
        for engine in ENGINES:
            name = f"boxes_{engine}"
            local, served = Client.local(repository, name), Client(server.url, name)
            for method, key in (
                ("detect", "scores"),
                ("detect", "boxes"),
                ("preprocess", "pixels"),
            ):
                local_results = getattr(local, method)(files)
                served_results = getattr(served, method)(files)
                pairs = zip(local_results, served_results, strict=True)
                assert all(np.array_equal(getattr(a, key), getattr(b, key)) for a, b in pairs)
            assert local.spec == served.spec
    after = {path: data for path, data in snapshot(repository).items() if "pyc" not in path}
    assert after == before


@pytest.mark.parametrize("engine", ENGINES)
def test_a_bad_image_fails_alone_and_nothing_is_written(repository, engine):
    before = snapshot(repository)
    with Client.local(repository, f"classes_{engine}") as client:
        good, bad, _ = client.iter_classify([MAGENTA, photo()[:900], photo()])
    assert good.classes.tolist() == [0, 2, 1] and isinstance(bad, ImageError)
    assert snapshot(repository) == before


def test_a_local_client_leaves_the_settings_of_opencv_and_pillow_alone(repository, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**9)
    cv2.setNumThreads(3)
    Client.local(repository, "classes_python").classify(MAGENTA)
    assert cv2.getNumThreads() == 3 and Image.MAX_IMAGE_PIXELS == 10**9


def test_the_async_client_runs_a_repository_too(repository):
    async def classes():
        async with AsyncClient.local(repository, "classes_python") as client:
            return (await client.classify([MAGENTA] * 9))[8].classes.tolist()

    assert asyncio.run(classes()) == [0, 2, 1]


def test_a_fork_opens_its_own_models(repository):
    client = Client.local(repository, "classes_python", concurrency=1)
    context = multiprocessing.get_context("fork")
    client.classify(MAGENTA)
    results = context.Queue()
    context.Process(target=lambda: results.put(client.classify(MAGENTA)[0].labels)).start()
    assert results.get(timeout=60) == ["0", "2", "1"]


@pytest.mark.slow
def test_the_python_engine_needs_neither_dali_nor_triton(repository, here):
    (here / "a.png").write_bytes(MAGENTA)
    program = """
import sys
sys.modules.update(nvidia=None, pytriton=None)
from preproc_gen.cli import main
main()
"""
    command = [
        sys.executable,
        "-c",
        program,
        "infer",
        "a.png",
        "--json",
        "--repository",
        repository,
    ]
    result = json.loads(subprocess.check_output([*command, "--name=boxes_python"]))
    assert result["classes"] == [0, 2]
    process = subprocess.run([*command, "--name=boxes_dali"], capture_output=True, text=True)
    assert process.returncode == 3 and "needs nvidia" in process.stderr


def test_a_repository_that_changes_under_a_client_is_refused(here):
    generate("models", "a", "--engine=python", "--size=32")
    client = Client.local("models")
    generate("models", "a", "--engine=python", "--size=32", "--fill=0")
    with pytest.raises(InputError, match="has changed"):
        client.preprocess(MAGENTA)


def test_infer_refuses_an_ambiguous_or_empty_repository_and_a_url_beside_it(repository, here):
    assert "several pipelines" in refusal("infer", "a.png", "--repository", repository)
    assert "contradicts" in refusal("infer", "a.png", "--repository", repository, "--url=a:1")
    assert "no generated pipeline" in refusal("infer", "a.png", "--repository", here)


def test_eval_scores_a_repository_with_no_server(repository, here):
    for number, colour in enumerate(np.eye(3, dtype=np.uint8) * 255):
        (here / str(number)).mkdir()
        (here / f"{number}/a.png").write_bytes(encoded(np.full((9, 9, 3), colour)))
    model = networks.colour_classifier(repository.parent / "c.onnx")
    generate(
        repository.parent / "named",
        "a",
        "--model",
        model,
        "--stretch",
        "--set=model.labels=[0,1,2]",
    )
    report = cli_json(
        "eval", "--images", here, "--repository", repository.parent / "named", "--min=1"
    )
    assert report["images"] == 3


def test_eval_refuses_a_minimum_of_nan_which_every_score_would_pass(here):
    (here / "photos/red").mkdir(parents=True)
    (here / "photos/red/a.png").write_bytes(encoded(np.full((9, 9, 3), (0, 255, 0), np.uint8)))
    model = ["--model", networks.colour_classifier("c.onnx"), "--stretch", "--engine=python"]
    generate("models", "a", *model, "--set=model.labels=[red, green, blue]")
    command = ["eval", "--images=photos", "--repository=models"]
    cli(*command, "--min=0.5", status=1)
    assert "found nan" in refusal(*command, "--min=nan")


def test_the_generate_function_writes_the_same_files_as_the_command(here):
    model = networks.colour_detector(here / "m.onnx")
    (here / "spec.yaml").write_text("name: a\npreset: ultralytics\nmodel: {path: m.onnx}")
    cli("generate", "spec.yaml", "-o", "command")
    assert preproc_gen.generate(here / "spec.yaml", "path") == "a"
    preproc_gen.generate(
        {"name": "a", "preset": "ultralytics", "model": {"path": model}}, "mapping"
    )
    assert snapshot("command") == snapshot("path") == snapshot("mapping")


def test_generate_raises_and_warns_as_the_sdk_does(here):
    with pytest.raises(InputError, match="Did you mean 'resize'"):
        preproc_gen.generate({"resise": {}})
    with pytest.warns(InputWarning, match="has no effect"):
        preproc_gen.generate({"engine": "python", "serving": {"threads": 2}})


def test_every_public_function_and_method_has_a_docstring():
    public = [getattr(preproc_gen.client, name) for name in preproc_gen.client.__all__]
    members = [
        getattr(owner, name)
        for owner in public
        for name, value in vars(owner).items()
        if name[0] != "_" and (callable(value) or isinstance(value, property | classmethod))
    ]
    documented = [*public, *members, preproc_gen.generate]
    assert [member for member in documented if not member.__doc__] == []
