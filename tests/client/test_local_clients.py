"""These tests cover what a client does with no server: choosing, converting and closing."""

import gc
import sys

import numpy as np
import onnxruntime
import pytest

from preproc_gen.client import Classification, Client, Detections, Geometry, InputError, Text
from preproc_gen.protocol.configs import read_config
from preproc_gen.serving.in_process.runner import Runner
from preproc_gen.serving.in_process.transport import LocalTransport
from tests.support import networks
from tests.support.commands import generate
from tests.support.images import photo

SMALL = ["--engine=python", "--size=32"]


def client_of_all_models(repository):
    """Return a client with no name, for which every model in the repository is ready."""
    configs = {path.name: read_config(path) for path in repository.iterdir() if path.is_dir()}
    return Client(lambda: LocalTransport(Runner(configs, None), "", "the server"))


def test_a_client_with_no_name_takes_the_only_pipeline_or_lists_them(here):
    generate("models", "cars", *SMALL, "--base64")
    generate("models", "cars", *SMALL, "--base64", "--new-version")
    assert client_of_all_models(here / "models").name == "cars"
    generate("models", "faces", *SMALL)
    with pytest.raises(InputError, match=r"several pipelines: cars, faces\. Choose one"):
        client_of_all_models(here / "models")
    generate("models", "letterbox", *SMALL)
    assert client_of_all_models(here / "models").name == "letterbox"


def test_a_closed_client_frees_its_network_and_its_code(here):
    def loaded():
        sessions = sum(type(item) is onnxruntime.InferenceSession for item in gc.get_objects())
        return sessions, sum(name.startswith("_triton_model_") for name in sys.modules)

    generate("models", "a", "--model", networks.colour_detector("m.onnx"), *SMALL)
    gc.collect()
    before = loaded()
    with Client.local("models") as client:
        client.detect(photo())
        assert loaded()[0] == before[0] + 1 and loaded()[1] > before[1]
    assert loaded() == before


def test_supervision_gets_the_later_stages_results():
    red = Classification(np.float32([0.75, 0.25]), np.int32([0, 1]), ["red", "blue"])
    plate = Text(["AB 123"], np.float32([0.9]), np.zeros((1, 4, 2)))
    detections = Detections(
        boxes=np.float32([[0, 0, 4, 4], [1, 1, 8, 8]]),
        scores=np.float32([0.9, 0.8]),
        classes=np.int32([0, 0]),
        labels=["car", "car"],
        geometry=Geometry(8, 8, 8, 8, 0, 0, 8, 8, (1, 1)),
        stages={"colour": [red, None], "plate": [None, plate], "look": [None, np.float32([1, 2])]},
    )
    data = detections.to_supervision()[[1, 0]].data
    assert (data["colour"].tolist(), data["plate"].tolist()) == (["", "red"], ["AB 123", ""])
    np.testing.assert_equal(data["colour_confidence"], [np.nan, 0.75])
    np.testing.assert_equal(data["look"], [[1, 2], [np.nan, np.nan]])
