"""These tests check embeddings, class maps and depth maps."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from preproc_gen.client import Client, InputError
from preproc_gen.runtime.postprocessors import class_maps
from preproc_gen.runtime.postprocessors.interpolation import interpolate
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import FEWER_CASES, cli, cli_json, generate, refusal
from tests.support.decoding import decoded
from tests.support.images import encoded


@given(st.integers(0, 999), st.integers(1, 90), st.integers(1, 90), st.sampled_from([2, 9]))
def test_maps_equal_opencvs_resize_of_the_content(seed, height, width, count):
    logits = np.random.default_rng(seed).normal(size=(count, 16, 16)).astype(np.float32)
    geometry = [height, width, 32, 64, 16, 0, 64, 64]
    expected = np.array([cv2.resize(plane[4:12], (width, height)) for plane in logits])
    depth = decoded("depth", {"map": logits[:1]}, geometry)["depth_map"]
    np.testing.assert_allclose(depth, expected[0], atol=1e-4)
    classes = decoded("semantic", {"map": logits}, geometry)["class_map"]
    assert (expected.max(axis=0) - np.take_along_axis(expected, classes[None], 0)).max() < 1e-4


@pytest.mark.parametrize("seed", range(12))
def test_best_classes_equal_the_argmax_of_all_logits_with_ties_and_crops(seed, monkeypatch):
    monkeypatch.setattr(class_maps, "_VALUES_AT_ONCE", 500)
    generator = np.random.default_rng(seed)
    # Small whole numbers at positions in eighths give many ties, and no rounding.
    logits = generator.integers(-2, 3, (generator.integers(2, 9), 7, 6)).astype(np.float32)
    if seed % 2:
        logits = np.moveaxis(np.moveaxis(logits, 0, -1).copy(), -1, 0)
    # Under a crop, many pixels lie beyond the map and share its edge.
    rows = np.arange(-3, 9, generator.choice([0.125, 0.5, 2.25])).clip(seed % 3, 6)
    columns = np.arange(-4, 7, generator.choice([0.125, 0.75, 3])).clip(0, 5)
    expected = interpolate(interpolate(logits, columns, -1), rows, -2).argmax(axis=0)
    assert np.array_equal(class_maps.best_classes(logits, rows, columns), expected)


def test_a_models_own_class_numbers_are_not_blended():
    numbers = np.array([[9, 9], [0, 7], [7, 0], [9, 9]])
    classes = decoded("semantic", {"map": numbers}, [4, 4, 2, 2, 1, 0, 4, 2])["class_map"]
    assert np.array_equal(classes, numbers[1:3].repeat(2, 0).repeat(2, 1))


def test_an_embedding_is_the_pooled_row_or_the_first_token():
    tokens, geometry = np.arange(6).reshape(3, 2), [1] * 8
    for features in (tokens, tokens[0], tokens[0].reshape(2, 1, 1)):
        assert decoded("embedding", {"features": features}, geometry)["vector"].tolist() == [0, 1]


GRAPHS = {
    "segmenter": """(float[N,3,32,32] x) => (float[N,3,16,16] logits) {
        logits = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x) }""",
    "depth_estimator": """(float[N,3,32,32] x) => (float[N,32,32] predicted_depth) {
        zero = Constant <value_int = 0> ()
        predicted_depth = Gather <axis = 1> (x, zero) }""",
    "embedder": """(float[N,3,32,32] x) => (float[N,3] out) {
        pooled = GlobalAveragePool(x)
        out = Flatten(pooled) }""",
}
# The left half of this image is red, and the right half is blue.
HALVES = np.zeros((40, 80, 3), np.uint8)
HALVES[:, :40, 0], HALVES[:, 40:, 2] = 255, 255


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Serve a pipeline for each graph, and yield the repository and the server's address."""
    folder = tmp_path_factory.mktemp("maps")
    for name, graph in GRAPHS.items():
        model = networks.save(folder / "m.onnx", graph)
        flags = ["--preset=ultralytics", "--engine=python", FEWER_CASES]
        if name == "segmenter":
            flags.append("--set=model.labels=[red, green, blue]")
        if name == "embedder":
            flags.append("--set=model.keep_outputs=true")
        generate(folder / "models", name, "--model", model, *flags)
    with LocalServer(folder / "models") as server:
        yield folder / "models", server.url


@pytest.mark.slow
def test_maps_have_the_sources_size_and_embeddings_equal_the_raw_output(served):
    _, url = served
    wide, tall = Client(url, "segmenter").segment([HALVES, HALVES.transpose(1, 0, 2)])
    assert np.array_equal(wide.classes, HALVES.argmax(axis=2))
    assert np.array_equal(tall.classes, wide.classes.T)
    assert wide.labels == {0: "red", 2: "blue"}
    (depth,) = Client(url, "depth_estimator").depth(HALVES)
    assert depth.values[:, [0, 35, 45, 79]].tolist() == [[1, 1, 0, 0]] * 40
    with Client(url, "embedder") as client:
        plain, unit = (client.embed([HALVES, HALVES], normalize=flag) for flag in (False, True))
        assert np.array_equal(plain[0], next(client.iter_outputs(HALVES))["out"])
        np.testing.assert_allclose(unit, plain / np.linalg.norm(plain[0]), atol=1e-6)
        with pytest.raises(InputError, match="no depth model"):
            client.depth(HALVES)


@pytest.mark.slow
def test_infer_saves_and_draws_embeddings_and_maps(served, here):
    url = f"--url={served[1]}"
    for name, data in (
        ("a.png", encoded(HALVES)),
        ("b.png", b""),
        ("c.png", encoded(HALVES[:, :9])),
    ):
        (here / name).write_bytes(data)
    cli(
        "infer",
        "a.png",
        "b.png",
        "c.png",
        url,
        "--name=embedder",
        "--npy=v.npy",
        "--normalize",
        status=2,
    )
    assert json.loads((here / "v.files.json").read_text()) == ["a.png", "c.png"]
    assert np.linalg.norm(np.load("v.npy"), axis=1) == pytest.approx([1, 1])
    line = cli_json("infer", "a.png", url, "--name=segmenter", "--npy=maps", "--draw=classes")
    assert (line["labels"], line["pixels"]) == (["red", "blue"], [1600, 1600])
    assert np.array_equal(np.load("maps/a.png.npy"), HALVES.argmax(axis=2))
    assert cli_json("infer", "a.png", url, "--name=depth_estimator", "--draw=depth")["max"] == 1
    shades = np.asarray(Image.open("depth/a.png"))[-1, 80:].sum(axis=1)
    assert shades[0] > 600 > 50 > shades[-1]
    assert "--coco does not apply" in refusal(
        "infer", "a.png", url, "--name=depth_estimator", "--coco=c"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_verify_compares_embeddings_and_maps(served, name):
    report = cli_json("verify", served[0], "--url", served[1], "--name", name)
    assert report["cases"][-1]["detections"] == {"matched": 1, "unmatched": 0}
