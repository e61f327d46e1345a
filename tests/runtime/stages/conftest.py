"""This module builds the tiny networks that the tests of tiles and stages share."""

import numpy as np
import pytest

from tests.support import networks


def _spot_detector(path, batch="N"):
    """Save a detector with YOLOv8's layout, for images of 64x64.

    Each cell of 2x2 pixels is a box, and its mean in each channel is the score of one class.
    """
    cells = np.indices((32, 32))[::-1].reshape(2, -1) * 2.0 + 1
    places = np.vstack([cells, np.full((2, 1024), 2.0), np.zeros((3, 1024))]).astype(np.float32)
    graph = f"""(float[{batch},3,64,64] x) => (float[{batch},7,1024] out) {{
        means = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        flat = Reshape(means, shape)
        scores = Pad(flat, pads)
        out = Add(scores, places) }}"""
    constants = {"shape": np.array([-1, 3, 1024]), "pads": np.array([0, 4, 0, 0, 0, 0])}
    return networks.save(path, graph, weights=constants | {"places": places})


def _embedder(path, batch="N"):
    """Save a network whose vector is the image at 4x4, so that any shift or swap shows."""
    graph = f"""(float[{batch},3,16,16] x) => (float[{batch},48] embedding) {{
        small = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (x)
        embedding = Flatten(small) }}"""
    return networks.save(path, graph)


@pytest.fixture(scope="session")
def specs(tmp_path_factory):
    """Return the spec of each tiny network, by name."""
    folder = tmp_path_factory.mktemp("stages")
    labels = ["red", "green", "blue"]
    spots = {"path": _spot_detector(folder / "spots.onnx"), "decoder": "yolov8", "labels": labels}

    def stage(name, path, **model):
        return {"name": name, "resize": {"mode": "stretch"}, "model": {"path": path, **model}}

    return {
        "spots": {"pad": {"fill": 0}, "model": spots | {"score_threshold": 0.5}},
        "look": stage("look", _embedder(folder / "look.onnx"), decoder="embedding"),
        "fixed": stage("fixed", _embedder(folder / "fixed.onnx", 3), decoder="embedding"),
        "colour": stage(
            "colour",
            networks.colour_classifier(folder / "c.onnx"),
            decoder="classifier",
            labels=labels,
        ),
    }
