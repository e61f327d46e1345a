"""The rivals that run inside Triton, as models to put beside the generated pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.repository.writing import stage
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.resolve.flags import differences
from preproc_gen.resolve.loading import spec_from
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec

OPENCV_MODEL, SINK_MODEL, BY_HAND_MODEL = "bench_opencv", "bench_sink", "bench_by_hand"


def is_plain_letterbox(spec: Spec) -> bool:
    """The only job that the usual DALI recipe and these models do."""
    plain = spec_from({"resize": {"height": spec.resize.height, "width": spec.resize.width}})
    return not differences(plain, spec)


def write_rivals(spec: Spec, repository: Path) -> None:
    pixels = signatures.preprocess_outputs(spec)[:1]
    count = [Signature(tensors.COUNT, "int32", (1,))]
    models = {
        "opencv": configs.declare(OPENCV_MODEL, 1, signatures.preprocess_inputs(spec), pixels),
        "sink": configs.declare(SINK_MODEL, 1, pixels, count),
    }
    if taken := [config.name for config in models.values() if (repository / config.name).exists()]:
        raise InputError(f"{repository / taken[0]} exists already. Remove it first.")
    for package, config in models.items():
        config.backend = "python"
        configs.add_instances(config, "cpu", 2)
        _write(repository, config, _code(package))


def _code(package: str) -> dict[str, bytes]:
    folder = files(f"preproc_gen.performance.bench.baseline_models.{package}")
    return {f"1/{each.name}": each.read_bytes() for each in folder.iterdir() if each.is_file()}


def _write(repository: Path, config: pb.ModelConfig, contents: Mapping[str, bytes]) -> None:
    own = {**contents, configs.CONFIG: configs.as_text(config)}
    stage(repository, {f"{config.name}/{path}": data for path, data in own.items()})


def write_ensemble_by_hand(spec: Spec, network: Path, repository: Path) -> None:
    """OpenCV or the usual DALI recipe, the network on one thread, and a step that decodes."""
    assert spec.model
    (image,), pixels = signatures.preprocess_inputs(spec), signatures.preprocess_outputs(spec)[0]
    logits = Signature("logits", "float32", spec.model.outputs[0].shape[1:])
    is_map = len(logits.dims) == 3
    answer = Signature("answer", "int16" if is_map else "float32", (-1, -1))
    first = "python", _code("opencv")
    if spec.engine == "dali":
        from preproc_gen.build.engines.dali.recipes import usual_recipe

        first = "dali", {"1/model.dali": usual_recipe(spec, antialias=True)}
    models = [
        (*first, [image], pixels),
        ("onnxruntime", {"1/model.onnx": network.read_bytes()}, [pixels], logits),
        ("python", _code("decode"), [logits, image] if is_map else [logits], answer),
    ]
    whole = configs.declare(BY_HAND_MODEL, 1, [image], [answer])
    whole.platform = "ensemble"
    for index, (backend, contents, inputs, output) in enumerate(models):
        own = [replace(each, name="images") if each == pixels else each for each in inputs]
        config = configs.declare(f"{BY_HAND_MODEL}_{index}", 1, own, [output])
        config.backend = backend
        configs.add_instances(config, "cpu", 2)
        if backend == "onnxruntime":
            config.parameters["intra_op_thread_count"].string_value = "1"
        elif backend == "dali":
            config.parameters["num_threads"].string_value = str(spec.serving.threads)
        _write(repository, config, contents)
        whole.ensemble_scheduling.step.add(
            model_name=config.name,
            model_version=-1,
            input_map={mine.name: wire.name for mine, wire in zip(own, inputs, strict=True)},
            output_map={output.name: output.name},
        )
    _write(repository, whole, {"1/.keep": b""})
