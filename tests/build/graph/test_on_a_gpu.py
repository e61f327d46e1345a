"""These tests check what is written for a GPU, as far as that is possible without one."""

import re

import onnx
import pytest

from preproc_gen.build.graph.cuda_placement import operators_without_cuda_kernel
from preproc_gen.client import Client
from preproc_gen.protocol.configs import read_config
from tests.support import fake_cuda, networks
from tests.support.commands import cli, generate, refusal
from tests.support.environments import _once, uv
from tests.support.images import photo

GPU = ["--device=gpu", "--engine=python", "--preset=ultralytics"]
TENSORRT = [*GPU, "--accelerator=tensorrt"]


@pytest.fixture(scope="module")
def ask_cuda_provider(tmp_path_factory):
    """Ask the ONNX Runtime of Triton 26.06 where it would run each operator."""
    package = _once(
        "onnxruntime-gpu-1.24.4",
        lambda folder: uv(
            "pip", "install", "--target", folder, "--no-deps", "onnxruntime-gpu==1.24.4"
        ),
    )
    libraries = tmp_path_factory.mktemp("cuda")
    fake_cuda.build_libraries(package, libraries)
    return lambda *arguments: fake_cuda.ask(package, libraries, *map(str, arguments))


def detector_at_opset(path, opset):
    """Save a detector that has a Resize and a MaxPool, as real ones do."""
    model = onnx.load(networks.colour_detector(path))
    front = onnx.parser.parse_graph(
        """g () => () {
            scales = Constant <value_floats = [1.0, 1.0, 2.0, 2.0]> ()
            bright = Relu(image)
            large = Resize(bright, , scales)
            x = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (large) }"""
    )
    nodes = [*front.node, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.input[0].name = "image"
    model.opset_import[0].version, model.ir_version = opset, 12
    onnx.save(model, path)
    return path


def served_file(folder):
    return folder / "1" / (read_config(folder).default_model_filename or "model.onnx")


@pytest.mark.slow
def test_the_table_of_missing_kernels_equals_the_cuda_providers(ask_cuda_provider):
    kernels = ask_cuda_provider("kernels")
    open_ended = 2**31 - 1
    for opset in range(13, 26):
        missing = set()
        for name in {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}:
            if name == "Constant" or not onnx.defs.has(name, opset):
                continue
            schema = onnx.defs.get_schema(name, opset)
            since = schema.since_version
            # A kernel with no last version serves only the schema that it was written for.
            has_kernel = any(
                operator == name and (first == since or first < since <= last < open_ended)
                for operator, first, last in kernels
            )
            if not (has_kernel or schema.has_function or schema.has_context_dependent_function):
                missing.add(name)
        assert operators_without_cuda_kernel(opset) == missing, opset


@pytest.mark.slow
def test_the_served_copy_stays_on_the_gpu(ask_cuda_provider, here):
    originals, unfused, fused = [], [], []
    for opset in (19, 22, 24):
        originals.append(detector_at_opset(here / f"m{opset}.onnx", opset))
        flags = ["--model", originals[-1], *GPU]
        assert "at opset 18" in generate("models", f"plain{opset}", *flags, "--no-fuse").stdout
        assert not generate("models", f"fused{opset}", *flags).stderr
        unfused.append(served_file(here / f"models/plain{opset}_model"))
        fused.append(served_file(here / f"models/fused{opset}_model"))
    prefilter = served_file(here / "models/plain24_candidates")
    copies = ask_cuda_provider("copies", *originals, *unfused, *fused, prefilter)
    assert all(any(copy.startswith("from") for copy in model) for model in copies[:3])
    assert copies[3:6] == [[]] * 3
    # The prefilter's TopK reads its count, which is one number, on the host. Nothing else does.
    for model in copies[6:]:
        assert [copy for copy in model if copy.startswith("to")] == ["to TopK"]


def test_the_converted_copy_gives_the_same_results_and_keeps_the_original(here):
    model = detector_at_opset(here / "m.onnx", 22)
    generate("models", "cpu", "--model", model, *GPU[1:], "--no-fuse")
    generate("models", "gpu", "--model", model, *GPU, "--no-fuse")
    assert served_file(here / "models/cpu_model").name == "model.onnx"
    assert served_file(here / "models/gpu_model").name == "gpu.onnx"
    assert (here / "models/gpu_model/1/model.onnx").read_bytes() == model.read_bytes()
    on_cpu, on_gpu = (Client.local("models", name).detect(photo())[0] for name in ("cpu", "gpu"))
    assert len(on_cpu) and on_cpu.scores.tolist() == on_gpu.scores.tolist()


def test_an_operator_that_still_falls_back_is_named(here):
    graph = """(float[N,3,32,32] x) => (float[N,3] embedding) {
        angles = Atan(x)
        pooled = GlobalAveragePool(angles)
        embedding = Flatten(pooled) }"""
    model = networks.save("m.onnx", graph)
    assert "m.onnx: Atan." in cli("generate", "--model", model, *GPU, "--decoder=embedding").stderr


def test_a_static_batch_of_one_is_warned_of_and_instances_are_written(here):
    model = networks.colour_detector("m.onnx", batch=1)
    warnings = cli("generate", "--model", model, *GPU, "--set=model.instances=3").stderr
    assert "takes one image at a time" in warnings
    assert read_config(here / "model_repository/letterbox_model").instance_group[0].count == 3
    assert not cli("generate", "--model", model, *GPU[1:]).stderr


def tensorrt_parameters(folder):
    accelerators = read_config(folder).optimization.execution_accelerators
    (accelerator,) = accelerators.gpu_execution_accelerator
    assert accelerator.name == "tensorrt"
    return dict(accelerator.parameters)


def test_tensorrt_gets_a_precision_profiles_and_a_cache_for_these_weights(here):
    model = networks.colour_detector("m.onnx")
    output = generate("models", "a", "--model", model, *TENSORRT, "--precision=float16").stdout
    assert "preproc-gen compare" in output
    parameters = tensorrt_parameters(here / "models/a_model")
    cache = parameters.pop("trt_engine_cache_path")
    assert re.fullmatch("/var/cache/tensorrt/[0-9a-f]{16}", cache)
    assert parameters == {
        "precision_mode": "FP16",
        "trt_layer_norm_fp32_fallback": "true",
        "trt_engine_cache_enable": "true",
        "trt_timing_cache_enable": "true",
        "trt_timing_cache_path": "/var/cache/tensorrt",
        "trt_profile_min_shapes": "x:1x3x32x32",
        "trt_profile_opt_shapes": "x:8x3x32x32",
        "trt_profile_max_shapes": "x:8x3x32x32",
    }
    assert (here / "models/a_candidates").is_dir()
    cli("regenerate", "models")
    assert tensorrt_parameters(here / "models/a_model")["trt_engine_cache_path"] == cache
    networks.colour_detector("m.onnx", gain=0.5)
    generate("models", "a", "--model", model, *TENSORRT, "--precision=float16")
    assert tensorrt_parameters(here / "models/a_model")["trt_engine_cache_path"] != cache


def test_a_fused_network_casts_first_and_keeps_the_prefilter_outside_tensorrt(here):
    cli("generate", "--model", networks.colour_detector("m.onnx"), *TENSORRT, "--fuse")
    nodes = onnx.load(served_file(here / "model_repository/letterbox_model")).graph.node
    assert [node.op_type for node in nodes if "levels" in node.input] == ["Cast"]
    assert "TopK" not in [node.op_type for node in nodes]
    assert (here / "model_repository/letterbox_candidates").is_dir()
    assert len(Client.local("model_repository").detect(photo())[0])


def test_the_profile_covers_every_minimum_rectangle_and_unbounded_sizes_are_refused(here):
    model = networks.colour_detector("m.onnx", side="S")
    flags = ["--model", model, *TENSORRT, "--decoder=yolov8"]
    cli("generate", *flags, "--height=72", "--width=96", "--stride=32")
    parameters = tensorrt_parameters(here / "model_repository/letterbox_model")
    assert parameters["trt_profile_min_shapes"] == "x:1x3x8x32"
    assert parameters["trt_profile_max_shapes"] == "x:8x3x72x96"
    wide, tall = Client.local("model_repository").preprocess([photo(2, 500), photo(500, 2)])
    assert (wide.pixels.shape, tall.pixels.shape) == ((3, 8, 96), (3, 72, 32))
    assert "known range of input sizes" in refusal("generate", *flags, "--pad=none")
