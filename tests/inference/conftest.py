"""These fixtures make a tiny pipeline for each kind of result, which runs with no server."""

import numpy as np
import pytest

import preproc_gen
from tests.support import networks

COLOURS = ["red", "green", "blue"]
GRAPHS = {
    "vectors": """(float[N,3,32,32] x) => (float[N,3] out) {
        pooled = GlobalAveragePool(x)
        out = Flatten(pooled) }""",
    "segments": """(float[N,3,32,32] x) => (float[N,3,16,16] logits) {
        logits = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x) }""",
    "depth": """(float[N,3,32,32] x) => (float[N,32,32] predicted_depth) {
        zero = Constant <value_int = 0> ()
        predicted_depth = Gather <axis = 1> (x, zero) }""",
}


@pytest.fixture(scope="session")
def specs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    paths = {name: networks.save(folder / f"{name}.onnx", graph) for name, graph in GRAPHS.items()}
    # This reads "007" in any picture. Its classes are the blank, "0", "7" and the space.
    steps = np.eye(4, dtype=np.float32)[[0, 1, 0, 1, 0, 2, 0, 0]]
    reader = networks.constant(folder / "text.onnx", {"out": steps[None]}, "float[1,3,32,32] x")
    detector = {"path": networks.colour_detector(folder / "boxes.onnx"), "decoder": "yolov8"}
    classifier = {"path": networks.colour_classifier(folder / "c.onnx"), "decoder": "classifier"}
    models = {
        "boxes": detector | {"labels": COLOURS},
        "limited": detector | {"labels": COLOURS, "max_detections": 2},
        "classes": classifier | {"labels": ["=1+1", "007", 'naïve, "猫"']},
        "vectors": {"path": paths["vectors"], "decoder": "embedding"},
        "segments": {"path": paths["segments"], "decoder": "semantic", "labels": COLOURS},
        "depth": {"path": paths["depth"], "decoder": "depth"},
        "points": {"path": paths["segments"], "decoder": "heatmap"},
        "text": {"path": reader, "decoder": "ctc", "labels": ["0", "7"]},
        "outputs": {"path": paths["vectors"], "decoder": "none"},
    }
    stretch = {"resize": {"mode": "stretch"}}
    specs = {name: stretch | {"model": model} for name, model in models.items()}
    specs["pixels"] = {"resize": {"height": 32, "width": 32}}
    colour_stage = stretch | {"name": "colour", "model": classifier | {"labels": COLOURS}}
    specs["stages"] = specs["boxes"] | {"then": [colour_stage]}
    return {name: spec | {"name": name, "engine": "python"} for name, spec in specs.items()}


@pytest.fixture(scope="session")
def infer(specs, tmp_path_factory):
    """Return the start of an `infer` command for a pipeline, which is generated on first use."""
    folder = tmp_path_factory.mktemp("pipelines")

    def command(name):
        if not (folder / name).exists():
            preproc_gen.generate(specs[name], folder / name)
        return ["infer", f"--repository={folder / name}"]

    return command
