"""These tests check the GPU graphs. All but those marked `gpu` run on a machine without one."""

import pytest
from nvidia.dali import backend

from preproc_gen.build.engines.dali import serialized
from preproc_gen.build.engines.dali.build import build_model
from preproc_gen.protocol.configs import parameter, read_config
from preproc_gen.resolve.loading import spec_from
from tests.support import networks
from tests.support.commands import cli, cli_json
from tests.support.graphs import DALI_PRESETS

REGISTERED = {
    "cpu": set(backend.RegisteredCPUOps(True)),
    "gpu": set(backend.RegisteredGPUOps(True)),
    "mixed": set(backend.RegisteredMixedOps(True)),
}
VARIANTS = [{"preset": name} for name in DALI_PRESETS] + [
    {"pad": {"border": "reflect"}, "tensor": {"mask": True}},
    {"per_request": ["fill", "size"], "tensor": {"color": "bgr"}},
    {"input": "raw", "tensor": {"color": "bgr", "dtype": "float16"}},
]


def device_of(operator):
    named = serialized.argument(operator, "device")
    return named.strings[0] if named else "cpu"


@pytest.mark.parametrize("content", VARIANTS, ids=str)
def test_a_gpu_graph_keeps_its_pixels_on_the_device(content):
    spec = spec_from(content | {"serving": {"device": "gpu"}})
    graph = serialized.parse(build_model(spec))
    for operator in graph.operators:
        device = device_of(operator)
        assert operator.name in REGISTERED[device], (operator.name, device)
        if device != "gpu":
            assert all(edge.device == "cpu" for edge in operator.inputs), "a copy back to the host"
        if operator.name in (
            "Resize",
            "CropMirrorNormalize",
            "Pad",
            "MultiPaste",
            "ColorSpaceConversion",
        ):
            assert device == "gpu"
        if "decoders" in operator.name:
            assert device == "mixed"
            assert serialized.argument(operator, "jpeg_fancy_upsampling")
    devices = [edge.device for edge in graph.outputs]
    assert devices == ["gpu", "cpu", "gpu"][: len(devices)]


@pytest.mark.gpu
@pytest.mark.parametrize("preset", DALI_PRESETS)
def test_parity_on_a_gpu(preset, here):
    cli("generate", "--device=gpu", "--preset", preset)
    executed = cli_json("verify")["executed"]
    assert (executed["device"], executed["cpu_twin"]) == ("gpu", False)


@pytest.mark.gpu
def test_the_bench_on_a_gpu():
    report = cli_json("bench", "--device=gpu", "--no-server", "--rounds=1", "--seconds=0.1")
    assert report["setting"]["device"] == "gpu"
    assert (
        max(row["error_levels"] for row in report["results"] if row["contender"] == "generated")
        <= 7
    )


def test_verify_tries_the_files_that_a_gpu_decodes_differently(here):
    cli("generate", "--device=gpu", "--size=64", "--set=limits.megapixels=0.1")
    names = {case["name"] for case in cli_json("verify")["cases"]}
    assert {"PNG, 2-bit palette", "PNG, 4-bit palette", "JPEG, grey"} <= names


@pytest.mark.parametrize(
    ("largest_batch", "warmed", "search"), [(4, [4, 3, 2, 1], None), (32, [32, 15], "1")]
)
def test_no_request_waits_for_cudnns_search(largest_batch, warmed, search, here):
    model = networks.colour_detector("m.onnx")
    cli(
        "generate",
        "--device=gpu",
        "--model",
        model,
        "--preset=ultralytics",
        f"--set=serving.max_batch_size={largest_batch}",
    )
    config = read_config(here / "model_repository" / "letterbox_model")
    assert [warmup.batch_size for warmup in config.model_warmup][: len(warmed)] == warmed
    assert parameter(config, "cudnn_conv_algo_search") == search
