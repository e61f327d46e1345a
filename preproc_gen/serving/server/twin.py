"""This module writes a CPU twin: a copy of a GPU pipeline that the local server can run."""

from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.repository.manifest import Manifest
from preproc_gen.protocol.configs import CONFIG, as_text, read_config


def write_cpu_twin(repository: Path, manifest: Manifest, twin: Path) -> None:
    """Copy a pipeline's models into `twin`, with every operator and instance moved to the CPU.

    The copy has no TensorRT settings, so it runs each network in plain ONNX Runtime. It says
    nothing about the results of TensorRT or of float16.
    """
    engine = engine_for(manifest.spec)
    for name in manifest.models:
        (twin / name).mkdir()
        for path in (repository / name).rglob("*"):
            if path.is_file():
                copy = twin / path.relative_to(repository)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(engine.cpu_twin(path.name, path.read_bytes()))
        config = read_config(repository / name)
        for group in config.instance_group:
            group.kind = pb.ModelInstanceGroup.KIND_CPU
            del group.gpus[:]
        if config.HasField("optimization"):
            config.optimization.ClearField("execution_accelerators")
        (twin / name / CONFIG).write_bytes(as_text(config))
