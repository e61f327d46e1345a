"""`generate` and `serve` refuse or fix a model that NVIDIA's container would not load."""

import json

import onnx
import pytest

from preproc_gen.models.network_file import onnx_versions
from preproc_gen.serving.server.preflight import read_configs
from tests.support import networks
from tests.support.commands import FEWER_CASES, cli, generate, refusal

PORTS = [
    "--set=model.inputs=[{name: x, dtype: float32, shape: [-1, 3, 64, 64]}]",
    "--set=model.outputs=[{name: out, dtype: float32, shape: [-1, 7, 84]}]",
    "--decoder=yolov8",
]


def detector(path, ir_version, opset):
    model = onnx.load(networks.colour_detector(path))
    model.ir_version, model.opset_import[0].version = ir_version, opset
    onnx.save(model, path)
    return path


def test_an_onnx_file_that_is_too_new_for_the_tag_is_lowered_or_refused(here):
    flags = ["--triton=25.01", FEWER_CASES, "--model"]
    assert "IR version 10" in cli("generate", *flags, detector(here / "a.onnx", 11, 18)).stdout
    assert onnx_versions(here / "model_repository/letterbox_model/1/model.onnx") == (10, 18)
    cli("verify")
    assert "opset 21 or lower" in refusal("generate", *flags, detector(here / "b.onnx", 10, 22))


def test_the_local_server_is_as_strict_about_new_files_and_stray_folders(here):
    generate("models", "a", "--triton=25.01", "--model", networks.colour_detector(here / "a.onnx"))
    detector(here / "models/a_model/1/model.onnx", 11, 18)
    assert "IR version 11" in refusal("serve", "models")
    assert "IR version" not in generate("others", "a").output
    (here / "others/.git").mkdir()
    assert ".git" in refusal("serve", "others") and ".git" in generate("others", "a").stderr


def test_a_plan_gets_no_larger_batches_than_it_was_built_for(here):
    metadata = json.dumps({"task": "detect", "imgsz": [64, 64], "batch": 4}).encode()
    (here / "known.engine").write_bytes(len(metadata).to_bytes(4, "little") + metadata + b"plan")
    (here / "bare.plan").write_bytes(b"ftrt plan")
    for name, max_batch_size in (("known.engine", 4), ("bare.plan", 1)):
        output = cli("generate", "--device=gpu", "--model", name, "--force", *PORTS).stdout
        assert "nvcr.io/nvidia/tensorrt:26.06-py3" in output
        assert (
            read_configs(here / "model_repository")["letterbox_model"].max_batch_size
            == max_batch_size
        )
    too_many = "--set=serving.max_batch_size=8"
    assert "up to 4" in refusal(
        "generate", "--device=gpu", "--model=known.engine", *PORTS, too_many
    )


@pytest.mark.slow
def test_the_networks_warm_up_loads_on_a_real_triton(here):
    model = networks.colour_detector(here / "a.onnx")
    generate("models", "a", "--model", model, "--device=gpu", "--engine=python", FEWER_CASES)
    assert read_configs(here / "models")["a_model"].model_warmup
    cli("verify", "models", "--serve")


@pytest.mark.parametrize(
    ("flags", "count", "threads"),
    [([], 8, "1"), (["--set=model.threads=2"], 8, "2"), (["--device=gpu"], 1, "")],
)
def test_the_networks_instances_have_no_idle_threads_to_spin(flags, count, threads, here):
    model = networks.colour_detector(here / "a.onnx")
    cli("generate", "--model", model, "--set=serving.instances=8", *flags)
    config = read_configs(here / "model_repository")["letterbox_model"]
    assert config.instance_group[0].count == count
    assert config.parameters["intra_op_thread_count"].string_value == threads
