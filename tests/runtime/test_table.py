"""These tests read boxes from a layout that the user describes under `model.table`."""

import numpy as np
import pytest

import preproc_gen
from preproc_gen.client import Client
from tests.support import networks


@pytest.mark.parametrize(
    ("columns", "logits", "score"),
    [
        ("x1, y1, x2, y2, classes", [0, np.log(4)], 0.8),
        # The skipped column is a "no object" class, which takes its part of the probability.
        ("x1, y1, x2, y2, classes, _", [0, np.log(6), np.log(3)], 0.6),
    ],
)
def test_a_softmax_leaves_the_box_columns_of_its_output_alone(columns, logits, score, here):
    box = [0.25, 0.125, 0.75, 0.5]
    path = networks.constant("m.onnx", {"out": np.float32([[[*box, *logits]]])})
    table = {"columns": {"out": columns}, "units": "fractions", "activation": "softmax"}
    model = {"path": path, "table": table | {"nms": False}, "score_threshold": 0.1}
    preproc_gen.generate(
        {"engine": "python", "resize": {"mode": "stretch"}, "model": model}, "models"
    )

    (detections,) = Client.local("models").detect(np.zeros((64, 64, 3), np.uint8))

    assert detections.boxes == pytest.approx(np.array([[16, 8, 48, 32]]))
    assert detections.classes.tolist() == [1]
    assert detections.scores == pytest.approx([score])
