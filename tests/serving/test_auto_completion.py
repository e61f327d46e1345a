"""These tests check that the local server skips auto-completion only where it changes nothing."""

import pytest
import tritonclient.grpc

from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.preflight import has_only_generated_configs, read_configs
from tests.support import networks
from tests.support.commands import generate


@pytest.mark.slow
def test_generated_configs_are_the_same_with_and_without_auto_completion(here):
    generate("models", "a", "--model", networks.colour_detector("m.onnx"), "--cores=1")
    served = []
    # Model control keeps auto-completion on, because any model may be loaded later.
    for model_control in (False, True):
        with LocalServer(here / "models", model_control=model_control) as server:
            client = tritonclient.grpc.InferenceServerClient(server.url)
            served.append([client.get_model_config(name) for name in read_configs(here / "models")])
    assert served[0] == served[1]


def test_an_edited_or_hand_written_config_needs_auto_completion(here):
    generate("models", "a")
    assert has_only_generated_configs(here / "models")
    (here / "models/mine").mkdir()
    assert not has_only_generated_configs(here / "models")
    (here / "models/mine").rmdir()
    with (here / "models/a_dali/config.pbtxt").open("a") as config:
        config.write("# edited\n")
    assert not has_only_generated_configs(here / "models")
