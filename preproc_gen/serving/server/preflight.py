"""Catching, before the start, what would make the server fail or hang."""

import shlex
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.engines.registry import ENGINES
from preproc_gen.build.repository.deployment import in_container_order
from preproc_gen.build.repository.manifest import (
    all_manifests,
    known_faults,
    stray_advice,
    stray_folders,
)
from preproc_gen.models.network_file import too_new
from preproc_gen.protocol.configs import read_config, runs_on_gpu
from preproc_gen.protocol.errors import InputError, SetupError
from preproc_gen.serving.server.installation import STAND_IN_BACKENDS
from preproc_gen.spec.targets import is_known

HOST = "127.0.0.1"


class Ports(NamedTuple):
    """0 asks for any free port."""

    http: int = 0
    grpc: int = 0
    metrics: int = 0


def claim(ports: Ports) -> Ports:
    chosen = [port for port in ports if port]
    if len(set(chosen)) < len(chosen):
        raise InputError("--http-port, --grpc-port and --metrics-port must all differ.")
    bound = []
    with ExitStack() as sockets:
        for name, port in zip(ports._fields, ports, strict=True):
            probe = sockets.enter_context(socket.socket())
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, port))
            except OSError as error:
                raise SetupError(
                    f"Cannot listen on port {port}: {error.strerror}. Stop what is using it, "
                    f"or choose another with --{name}-port."
                ) from error
            bound.append(probe.getsockname()[1])
    return Ports(*bound)


def read_configs(repository: Path) -> dict[str, pb.ModelConfig]:
    """By model name. A model without a config is left for Triton to complete."""
    folders = [folder for folder in sorted(repository.glob("[!.]*")) if folder.is_dir()]
    configs = {folder.name: read_config(folder) for folder in folders}
    if not configs:
        raise InputError(
            f"{repository} holds no models. Run `preproc-gen generate` first, or name the "
            "folder that it wrote."
        )
    return configs


def check_servable(repository: Path) -> None:
    in_container = f"Serve it with `docker compose up` in {repository}"
    configs = read_configs(repository)
    if strays := stray_folders(repository):
        raise InputError(stray_advice(repository, strays))
    specs = in_container_order(repository, [each.spec for each in all_manifests(repository)])
    for tag in [spec.serving.triton for spec in specs[:1]]:
        for path in sorted(repository.glob("*/[0-9]*/model.onnx")) if is_known(tag) else ():
            if path.is_file() and (problem := too_new(path, tag)):
                raise InputError(f"{problem}. Run `preproc-gen regenerate`, or export it again.")
    for name, config in configs.items():
        if shlex.quote(name) != name:
            raise InputError(
                f"This Triton would hang on the model name '{name}'. Rename its folder, using "
                "only ASCII letters, digits, '_', '-' and '.'."
            )
        backend = config.backend or config.platform.partition("_")[0]
        if backend not in ("", "ensemble", "python", *STAND_IN_BACKENDS):
            backend = backend.replace("tensorrt", "TensorRT")
            raise SetupError(
                f"'{name}' needs the {backend} backend, which only Triton's container has. "
                f"{in_container}."
            )
    for name, config in configs.items():
        if runs_on_gpu(config):
            raise SetupError(
                f"'{name}' runs on a GPU, and local serving is CPU only. {in_container}, or "
                "generate it with --device cpu. `preproc-gen verify` checks it without a GPU."
            )


def warnings(repository: Path) -> list[str]:
    """What is served here, but is known to be wrong or to fail in the container."""
    found = [
        f"'{name}' {warning}."
        for name, config in read_configs(repository).items()
        for engine in ENGINES.values()
        for warning in engine.warnings(config)
    ]
    for manifest in all_manifests(repository):
        spec = manifest.spec
        found += known_faults(spec, repository)
        if (spec.engine, spec.serving.device, spec.serving.guard) == ("dali", "cpu", False):
            found.append(
                f"'{spec.ensemble}' has no guard, so on a host with no NVIDIA driver, NVIDIA's "
                "backend fails an upload in HTTP chunks. This server cannot show that. Generate it "
                "again, with serving.guard left on."
            )
    return found
