"""These tests check that the local server never ignores an accelerator silently."""

import pytest

from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.protocol.errors import ServerError
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.preflight import warnings
from preproc_gen.serving.server.twin import write_cpu_twin
from tests.support import networks
from tests.support.commands import generate


def add_network(repository, device, accelerator):
    (repository / "network" / "1").mkdir(parents=True)
    networks.colour_classifier(repository / "network" / "1" / "model.onnx")
    (repository / "network" / "config.pbtxt").write_text(
        'backend: "onnxruntime" optimization { execution_accelerators {'
        f'{device}_execution_accelerator: [{{ name: "{accelerator}" }}] }} }}'
    )


@pytest.mark.slow
def test_the_stand_in_does_not_load_a_config_that_asks_for_tensorrt(tmp_path):
    add_network(tmp_path, "gpu", "tensorrt")
    with pytest.raises(ServerError, match="asks for TensorRT"), LocalServer(tmp_path):
        pass


def test_another_accelerator_gets_a_warning(tmp_path):
    add_network(tmp_path, "cpu", "openvino")
    (warning,) = warnings(tmp_path)
    assert "'openvino', which the local server does not use" in warning


def test_a_cpu_twin_has_no_tensorrt_settings(here):
    networks.colour_detector("model.onnx")
    flags = ["--preset=ultralytics", "--device=gpu", "--accelerator=tensorrt"]
    generate("gpu", "a", "--model=model.onnx", *flags)
    (here / "twin").mkdir()
    write_cpu_twin(here / "gpu", find_manifest(here / "gpu", None), here / "twin")
    assert "tensorrt" in (here / "gpu/a_model/config.pbtxt").read_text()
    assert "tensorrt" not in (here / "twin/a_model/config.pbtxt").read_text()
