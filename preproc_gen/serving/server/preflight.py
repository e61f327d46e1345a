"""This module finds, before the local server starts, what would make it fail, hang or be wrong."""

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
    sha256,
    stray_advice,
    stray_folders,
)
from preproc_gen.models.network_file import container_problem
from preproc_gen.protocol.configs import read_config, runs_on_gpu
from preproc_gen.protocol.errors import InputError, SetupError
from preproc_gen.serving.server.installation import STAND_IN_BACKENDS
from preproc_gen.spec.targets import is_known

HOST = "127.0.0.1"
# An empty name means that Triton chooses the backend from the model's file.
_LOCAL_BACKENDS = ("", "ensemble", "python", *STAND_IN_BACKENDS)


class Ports(NamedTuple):
    """Holds the server's three ports. A port of 0 stands for any free one."""

    http: int = 0
    grpc: int = 0
    metrics: int = 0


def find_free_ports(ports: Ports) -> Ports:
    """Check that the ports are free, and return them with a free port in place of each 0."""
    explicit_ports = [port for port in ports if port]
    if len(set(explicit_ports)) < len(explicit_ports):
        raise InputError(
            "--http-port, --grpc-port and --metrics-port must all differ, but they are "
            f"{ports.http}, {ports.grpc} and {ports.metrics}. Give each one a port of its own."
        )
    free_ports = []
    # All three sockets stay open until the end, so that no free port is chosen twice.
    with ExitStack() as sockets:
        for name, port in ports._asdict().items():
            listener = sockets.enter_context(socket.socket())
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                listener.bind((HOST, port))
            except OSError as error:
                raise SetupError(
                    f"Cannot listen on port {port}: {error.strerror}. Stop what is using it, "
                    f"or choose another with --{name}-port."
                ) from error
            free_ports.append(listener.getsockname()[1])
    return Ports(*free_ports)


def read_configs(repository: Path) -> dict[str, pb.ModelConfig]:
    """Return the config of each model, by name. A model without a config file gets an empty one."""
    folders = [folder for folder in sorted(repository.glob("[!.]*")) if folder.is_dir()]
    if not folders:
        raise InputError(
            f"{repository} holds no models. Run `preproc-gen generate` first, or name the "
            "folder that it wrote."
        )
    return {folder.name: read_config(folder) for folder in folders}


def check_servable(repository: Path) -> None:
    """Raise an error if the local server, or the repository's container, could not load it."""
    configs = read_configs(repository)
    if strays := stray_folders(repository):
        raise InputError(stray_advice(repository, strays))
    _check_onnx_versions(repository)
    use_container = f"Serve it with `docker compose up` in {repository}"
    for name, config in configs.items():
        # Triton passes the name to a shell without quotes.
        if shlex.quote(name) != name:
            raise InputError(
                f"The local Triton would hang on the model name '{name}'. Rename its folder, using "
                "only ASCII letters, digits, '_', '-' and '.'."
            )
        # A platform begins with its backend's name, as in "tensorrt_plan".
        backend = config.backend or config.platform.partition("_")[0]
        if backend not in _LOCAL_BACKENDS:
            backend = backend.replace("tensorrt", "TensorRT")
            raise SetupError(
                f"'{name}' needs the {backend} backend, which only Triton's container has. "
                f"{use_container}."
            )
    # This comes last, because its advice does not help a model that needs another backend.
    for name, config in configs.items():
        if runs_on_gpu(config):
            raise SetupError(
                f"'{name}' runs on a GPU, but the local server uses only the CPU. {use_container}, "
                "or generate it with --device cpu. `preproc-gen verify` checks it without a GPU."
            )


def _check_onnx_versions(repository: Path) -> None:
    """Refuse an ONNX file that is too new for the container, even if it would load here."""
    specs = [manifest.spec for manifest in all_manifests(repository)]
    if not specs:
        return
    tag = in_container_order(repository, specs)[0].serving.triton
    if not is_known(tag):
        return
    for path in sorted(repository.glob("*/[0-9]*/model.onnx")):
        if path.is_file() and (problem := container_problem(path, tag)):
            raise InputError(f"{problem}. Run `preproc-gen regenerate`, or export it again.")


def has_only_generated_configs(repository: Path) -> bool:
    """Return whether every model's config is exactly as `generate` wrote it."""
    digests = {
        path: digest
        for manifest in all_manifests(repository)
        for path, digest in manifest.files.items()
    }
    paths = [f"{name}/config.pbtxt" for name in read_configs(repository)]
    return all(path in digests and sha256(repository / path) == digests[path] for path in paths)


def refuse_known_faults(repository: Path) -> None:
    """Raise `InputError` if an earlier release wrote a pipeline here that gives wrong results."""
    faults = [
        fault
        for manifest in all_manifests(repository)
        for fault in known_faults(manifest.spec, repository)
    ]
    if faults:
        raise InputError("\n".join(faults))


def warnings(repository: Path) -> list[str]:
    """Return the ways in which the repository behaves differently in NVIDIA's container."""
    messages = []
    for name, config in read_configs(repository).items():
        for engine in ENGINES.values():
            messages += [f"'{name}' {warning}." for warning in engine.warnings(config)]
        accelerators = config.optimization.execution_accelerators
        for accelerator in (
            *accelerators.cpu_execution_accelerator,
            *accelerators.gpu_execution_accelerator,
        ):
            messages.append(
                f"'{name}' asks for the accelerator '{accelerator.name}', which the local server "
                "does not use. Check its results and speed with `docker compose up`."
            )
    for manifest in all_manifests(repository):
        spec = manifest.spec
        if spec.engine == "dali" and spec.serving.device == "cpu" and spec.serving.guard is False:
            messages.append(
                f"'{spec.ensemble}' has no guard. On a host with no NVIDIA driver, NVIDIA's DALI "
                "backend then fails any upload that arrives in HTTP chunks, although the local "
                "server accepts it. Generate the pipeline again without serving.guard=false."
            )
    return messages
