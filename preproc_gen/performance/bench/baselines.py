"""This module writes the baselines that run inside Triton, beside the generated pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.repository.writing import write_files
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.resolve.flags import differences
from preproc_gen.resolve.loading import spec_from
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec

OPENCV_MODEL, SINK_MODEL = "bench_opencv", "bench_sink"

# These are the hand-written ensembles' names in a report. The first preprocesses with the same
# library as the generated pipeline. The last computes the same class map as the generated pipeline,
# by resizing the logits; the other two only enlarge a coarse map, which is cheaper.
BY_HAND = "ensemble by hand"
BY_HAND_OPENCV = "ensemble by hand, OpenCV"
BY_HAND_SAME_MAP = "ensemble by hand, OpenCV, same map"


def is_plain_letterbox(spec: Spec) -> bool:
    """Return whether the spec is the default letterbox, the only job that these baselines do."""
    plain = spec_from({"resize": {"height": spec.resize.height, "width": spec.resize.width}})
    return not differences(plain, spec)


def write_baselines(spec: Spec, repository: Path) -> None:
    """Add two models: one letterboxes in OpenCV, and one receives a client's finished tensor."""
    for name in (OPENCV_MODEL, SINK_MODEL):
        if (repository / name).exists():
            raise InputError(f"{repository / name} exists already. Remove it first.")
    pixels = signatures.preprocess_outputs(spec)[:1]
    opencv = configs.declare(OPENCV_MODEL, 1, signatures.preprocess_inputs(spec), pixels)
    sink = configs.declare(SINK_MODEL, 1, pixels, [Signature(tensors.COUNT, "int32", (1,))])
    _write_model(spec, repository, opencv, "python", _python_code("opencv"))
    _write_model(spec, repository, sink, "python", _python_code("sink"))


def write_ensembles_by_hand(spec: Spec, network: Path, repository: Path) -> dict[str, str]:
    """Add ensembles as people write them, and return their model names by their report names.

    Each has three steps: OpenCV or the usual DALI recipe, the network on one thread, and a Python
    step that decodes. Every step has as many instances as the generated pipeline's. The usual
    recipe is the letterbox that most DALI examples show.
    """
    assert spec.model
    (image,) = signatures.preprocess_inputs(spec)
    pixels = signatures.preprocess_outputs(spec)[0]
    logits = Signature("logits", "float32", spec.model.outputs[0].shape[1:])
    is_map = len(logits.dims) == 3
    result = Signature("result", "int16" if is_map else "float32", (-1, -1))

    opencv = configs.declare("bench_letterbox", 1, [image], [pixels])
    _write_model(spec, repository, opencv, "python", _python_code("opencv"))
    model = configs.declare("bench_network", 1, [replace(pixels, name="images")], [logits])
    model.parameters["intra_op_thread_count"].string_value = "1"
    _write_model(spec, repository, model, "onnxruntime", {"1/model.onnx": network.read_bytes()})

    def write_decoder(name: str, interpolates: bool) -> pb.ModelConfig:
        config = configs.declare(name, 1, [logits, image] if is_map else [logits], [result])
        config.parameters["interpolates"].string_value = str(interpolates)
        _write_model(spec, repository, config, "python", _python_code("decode"))
        return config

    decoder = write_decoder("bench_decode", interpolates=False)
    ensembles = {BY_HAND: [opencv, model, decoder]}
    if spec.engine == "dali":
        from preproc_gen.build.engines.dali.recipes import usual_recipe

        recipe = configs.declare("bench_recipe", 1, [image], [pixels])
        recipe.parameters["num_threads"].string_value = str(spec.serving.threads)
        graph = {"1/model.dali": usual_recipe(spec, antialias=True)}
        _write_model(spec, repository, recipe, "dali", graph)
        ensembles = {BY_HAND: [recipe, model, decoder], BY_HAND_OPENCV: [opencv, model, decoder]}
    if is_map:
        ensembles[BY_HAND_SAME_MAP] = [opencv, model, write_decoder("bench_map", interpolates=True)]

    model_names = {label: f"bench_by_hand_{index}" for index, label in enumerate(ensembles)}
    for label, steps in ensembles.items():
        config = configs.declare(model_names[label], 1, [image], [result])
        _write_ensemble(repository, config, steps)
    return model_names


def _python_code(package: str) -> dict[str, bytes]:
    """Return the files of one of the Python models in baseline_models/."""
    folder = files(f"preproc_gen.performance.bench.baseline_models.{package}")
    return {f"1/{file.name}": file.read_bytes() for file in folder.iterdir() if file.is_file()}


def _write_model(
    spec: Spec, repository: Path, config: pb.ModelConfig, backend: str, code: Mapping[str, bytes]
) -> None:
    config.backend = backend
    configs.add_instances(config, "cpu", spec.serving.instances)
    _write_files(repository, config, code)


def _write_ensemble(
    repository: Path, config: pb.ModelConfig, steps: Sequence[pb.ModelConfig]
) -> None:
    config.platform = "ensemble"
    for step in steps:
        entry = config.ensemble_scheduling.step.add(model_name=step.name, model_version=-1)
        for tensor in step.input:
            # Each tensor has one name throughout, except that the network calls `pixels` "images".
            is_network_input = tensor.name == "images"
            entry.input_map[tensor.name] = tensors.PIXELS if is_network_input else tensor.name
        for tensor in step.output:
            entry.output_map[tensor.name] = tensor.name
    _write_files(repository, config, {"1/.keep": b""})


def _write_files(repository: Path, config: pb.ModelConfig, code: Mapping[str, bytes]) -> None:
    contents = {**code, configs.CONFIG: configs.as_text(config)}
    write_files(repository, {f"{config.name}/{path}": data for path, data in contents.items()})
