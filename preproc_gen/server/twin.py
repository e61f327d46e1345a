"""A copy of a GPU repository that runs on the CPU."""

from pathlib import Path

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.graph.serialized import cpu_twin
from preproc_gen.repository.configs import as_text
from preproc_gen.server.preflight import read_configs


def write_cpu_twin(repository: Path, models: set[str], twin: Path) -> None:
    """The named models with every operator and instance on the CPU, and nothing else changed."""
    for name, config in read_configs(repository).items():
        if name not in models:
            continue
        for path in (repository / name).rglob("*"):
            if path.is_file() and path.name != "config.pbtxt":
                copy = twin / path.relative_to(repository)
                copy.parent.mkdir(parents=True, exist_ok=True)
                data = path.read_bytes()
                copy.write_bytes(cpu_twin(data) if path.name == "model.dali" else data)
        for group in config.instance_group:
            group.kind = pb.ModelInstanceGroup.KIND_CPU
            del group.gpus[:]
        (twin / name / "config.pbtxt").write_bytes(as_text(config))
