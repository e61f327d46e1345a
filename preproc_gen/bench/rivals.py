"""The rivals that run inside Triton, as models to put beside the generated pipeline."""

from importlib.resources import files
from pathlib import Path

from preproc_gen import configs, tensors
from preproc_gen.errors import InputError
from preproc_gen.resolve.flags import differences
from preproc_gen.resolve.loading import spec_from
from preproc_gen.spec import signatures
from preproc_gen.spec.model import Spec
from preproc_gen.tensors import Signature

OPENCV_MODEL, SINK_MODEL = "bench_opencv", "bench_sink"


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
        folder = files(f"preproc_gen.bench.rival_models.{package}")
        code = {f"1/{each.name}": each.read_bytes() for each in folder.iterdir() if each.is_file()}
        for name, data in (code | {configs.CONFIG: configs.as_text(config)}).items():
            path = repository / config.name / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
