"""These tests check that the pixels of a GPU pipeline go from DALI straight to the network.

They run the pipeline's CPU twin in this process, and record the requests to its ensembles.
"""

import numpy as np
import pytest

import preproc_gen
from preproc_gen.client import Client
from preproc_gen.serving.in_process.runner import Runner
from tests.runtime.stages.test_cascades import SMALL, spotted
from tests.support.commands import cli_json
from tests.support.images import encoded


@pytest.fixture
def calls(monkeypatch):
    """Record the last model and the batch size of each request to an ensemble."""
    recorded, run_ensemble = [], Runner._run_ensemble

    def recording(self, steps, inputs):
        recorded.append((steps[-1].model_name, len(inputs["image"])))
        return run_ensemble(self, steps, inputs)

    monkeypatch.setattr(Runner, "_run_ensemble", recording)
    return recorded


def test_crops_stay_on_the_device_in_batches_and_give_the_same_results(specs, calls, here):
    later = [
        specs["look"] | {"region": {"margin": 1.25}},
        specs["fixed"] | {"region": {"cut": "centered"}},
        specs["fixed"] | {"name": "ragged"},
    ]
    for device in ("cpu", "gpu"):
        spec = specs["spots"] | SMALL | {"name": device, "then": later}
        preproc_gen.generate(spec | {"serving": {"device": device}}, device)
    rgb = spotted(7)
    (expected,) = Client.local("cpu").detect(rgb)
    calls.clear()
    (actual,) = Client.local("gpu").detect(rgb)

    assert np.array_equal(actual.boxes, expected.boxes)
    for name, vectors in expected.stages.items():
        assert np.array(actual.stages[name]) == pytest.approx(np.array(vectors), abs=1e-6)
    sizes = {model: [size for name, size in calls if name == model] for model, _ in calls}
    assert sizes["gpu_model"] == [1]
    assert sum(sizes["gpu_look_model"]) == 7 > len(sizes["gpu_look_model"])
    # The last request to the static batch of three is filled up.
    assert sizes["gpu_fixed_model"] == [3, 3, 3]
    # Crops of different sizes cannot fill a static batch in one request.
    assert "gpu_ragged_model" not in sizes

    (here / "a.png").write_bytes(encoded(rgb))
    assert cli_json("verify", "gpu", "--images=a.png")["cases"][-1]["detections"]["matched"] == 28
