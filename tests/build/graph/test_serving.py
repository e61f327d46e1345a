"""These tests serve small networks on a local Triton, and check how their steps are wired."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc

from preproc_gen.client import Client
from preproc_gen.protocol.errors import ServerError
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import FEWER_CASES, cli, cli_json, generate
from tests.support.images import encoded, photo
from tests.support.servers import stock_infer

pytestmark = pytest.mark.slow

NAMES = ['say "red", \\ {x}', "緑 $(id)", "синий's"]
RED, GREEN, BLUE = (np.full((20, 30, 3), colour, np.uint8) for colour in 255 * np.eye(3))
ECHO = """(double[N,2] scale_factor, float[N,3,64,64] x, int32[N,2] orig_target_sizes)
    => (double[N,2] scale, int32[N,2] geometry) {
    scale = Identity(scale_factor)
    geometry = Identity(orig_target_sizes) }"""
# Three boxes for every image. Box i scores the mean of channel i.
COUNTING = """(float[N,3,32,32] x) => (float[N,3,6] out) {
    means = ReduceMean <keepdims = 0> (x, axes)
    column = Unsqueeze(means, last)
    scores = Mul(column, score_slot)
    out = Add(scores, rows) }"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    (folder / "names.txt").write_text("\n".join(NAMES), "utf-8")
    labels = ["--labels", folder / "names.txt", "--stretch"]
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    weights = {
        "axes": np.array([2, 3]),
        "last": np.array([2]),
        "score_slot": np.eye(6, dtype="f")[4],
    }
    weights["rows"] = np.array([[0, 0, 16, 32, 0, number] for number in range(3)], np.float32)
    raw = ["--stretch", "--decoder=none"]
    models = {
        "classifier": [networks.colour_classifier(folder / "a.onnx", **external), *labels],
        "threes": [networks.colour_classifier(folder / "b.onnx", "3"), *labels],
        "limited": [folder / "b.onnx", "--set=limits.batch_megapixels=0.5", *labels],
        "echo": [networks.save(folder / "c.onnx", ECHO), *raw],
        "unbatched": [networks.with_outputs(folder / "d.onnx", table=(5, 6), count=(1,)), *raw],
        "counting": [
            networks.save(folder / "e.onnx", COUNTING, weights=weights),
            *("--decoder=end2end", *labels),
        ],
    }
    for name, flags in models.items():
        generate(folder / "models", name, FEWER_CASES, "--model", *flags)
    return folder / "models"


@pytest.fixture(scope="module")
def url(repository):
    with LocalServer(repository) as server:
        yield server.url


@pytest.mark.parametrize("name", ["classifier", "threes"])
def test_a_classifier_gives_labels_for_any_number_of_images(url, repository, name):
    with Client(url, name) as client:
        results = client.classify([BLUE, RED, GREEN, RED])
    assert [result.labels[0] for result in results] == [NAMES[index] for index in (2, 0, 1, 0)]
    assert results[0].scores.sum() == pytest.approx(1)
    report = cli_json("verify", repository, "--url", url, "--name", name)
    assert report["cases"][-1]["detections"] == {"matched": 3, "unmatched": 0}


def test_class_names_survive_every_output(url, here):
    stock = tritonclient.grpc.InferenceServerClient(url)
    assert (
        stock_infer(stock, "classifier", image=encoded(GREEN)).as_numpy("labels")[0, 0].decode()
        == NAMES[1]
    )
    (here / "white.png").write_bytes(encoded(RED + GREEN + BLUE))
    command = ["infer", "white.png", "--url", url, "--name=counting"]
    assert cli_json(*command, "--draw=out", "--coco=coco.json")["labels"] == NAMES
    assert all(name in cli(*command).stdout for name in NAMES)
    entries = json.loads((here / "coco.json").read_text())
    assert [entry["category_id"] for entry in entries] == [0, 1, 2]


def test_images_of_one_batch_have_their_own_number_of_boxes(url):
    files = [encoded(image).ljust(999, b"\0") for image in (RED + BLUE, RED * 0, GREEN)]
    batch = np.stack([np.frombuffer(file, np.uint8) for file in files])
    reply = stock_infer(tritonclient.grpc.InferenceServerClient(url), "counting", image=batch)
    assert reply.as_numpy("count").tolist() == [[2], [0], [1]]
    assert reply.as_numpy("classes").tolist() == [[0, 2], [-1, -1], [1, -1]]
    assert reply.as_numpy("boxes")[2, 0].tolist() == [0, 0, 15, 20]


def test_second_inputs_are_wired_and_raw_outputs_pass_through(url):
    with Client(url, "echo") as client:
        (outputs,) = client.iter_outputs(photo(32, 128))
    assert (outputs["scale"].tolist(), outputs["scale"].dtype) == ([2, 0.5], np.float64)
    assert outputs["model_geometry"].tolist() == [128, 32]
    assert outputs["geometry"].tolist() == [32, 128, 64, 64, 0, 0, 64, 64]


def test_outputs_without_a_batch_axis_pass_through_whole(url):
    with Client(url, "unbatched") as client:
        outputs = list(client.iter_outputs([photo(), photo()]))
    shapes = [(output["table"].shape, output["geometry"].shape) for output in outputs]
    assert shapes == [((5, 6), (8,))] * 2


def test_the_onnx_backend_checks_a_config_against_its_model(tmp_path):
    good = 'input [{name: "x" data_type: TYPE_FP32 dims: [1,3,32,32]}] '
    good += 'output [{name: "logits" data_type: TYPE_FP32 dims: [1,3]}]'
    configs = {
        "type": (good.replace("FP32", "FP16", 1), "TYPE_FP16 in the config"),
        "shape": (good.replace("32,32", "64,64"), "in the model"),
        "name": (good.replace("logits", "y"), "no output"),
        "relabelled": (good.replace("[1,", "[") + " max_batch_size: 8", "first dimension of -1"),
    }
    for name, (config, _) in configs.items():
        (tmp_path / name / "1").mkdir(parents=True)
        networks.colour_classifier(tmp_path / name / "1" / "model.onnx", "1")
        (tmp_path / name / "config.pbtxt").write_text(f'backend: "onnxruntime" {config}')
    with pytest.raises(ServerError) as failure, LocalServer(tmp_path):
        pass
    lines = str(failure.value).splitlines()
    for name, (_, cause) in configs.items():
        assert any(f"'{name}'" in line and cause in line for line in lines), (name, lines)


def test_the_onnx_backend_splits_every_output_along_its_first_axis(tmp_path):
    (tmp_path / "rows" / "1").mkdir(parents=True)
    graph = "(float[N,2] x) => (float[M,2] y) { y = Concat <axis = 0> (x, x) }"
    networks.save(tmp_path / "rows" / "1" / "model.onnx", graph)
    (tmp_path / "rows" / "config.pbtxt").write_text(
        'backend: "onnxruntime" max_batch_size: 2 dynamic_batching '
        "{ max_queue_delay_microseconds: 9000000 preferred_batch_size: 2 }"
        'input [{name: "x" data_type: TYPE_FP32 dims: 2}] '
        'output [{name: "y" data_type: TYPE_FP32 dims: 2}]'
    )
    with LocalServer(tmp_path) as server, ThreadPoolExecutor(2) as pool:
        stock = tritonclient.grpc.InferenceServerClient(server.url)
        replies = pool.map(
            lambda value: stock_infer(stock, "rows", x=np.float32([[value] * 2])), (1, 2)
        )
        assert [reply.as_numpy("y").tolist() for reply in replies] == [[[1, 1]], [[2, 2]]]


def test_a_static_batch_is_filled_up_within_the_batch_limit(url):
    large = np.tile(GREEN, (20, 20, 1))
    with Client(url, "limited") as client:
        assert [result.classes[0] for result in client.classify([large, RED, large])] == [1, 0, 1]
