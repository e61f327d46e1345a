"""A copy of a GPU pipeline that runs on the CPU."""

from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.repository.manifest import Manifest
from preproc_gen.protocol.configs import CONFIG, as_text, read_config


def write_cpu_twin(repository: Path, manifest: Manifest, twin: Path) -> None:
    """Its models with every operator and instance on the CPU, and nothing else changed."""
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
        (twin / name / CONFIG).write_bytes(as_text(config))
