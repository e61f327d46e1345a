"""This module checks whether a repository will load in Triton's container on this host.

The checks read files and ask the host. They start no container, so they can run before the user
pulls an image of many gigabytes.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from preproc_gen.build.engines.registry import ENGINES, engine_for
from preproc_gen.build.repository.container import batch_bytes
from preproc_gen.build.repository.deployment import COMPOSE, in_container_order
from preproc_gen.build.repository.manifest import (
    Manifest,
    all_manifests,
    engine_folder,
    known_faults,
    stray_folders,
)
from preproc_gen.models.network_file import container_problem
from preproc_gen.operations.findings import Checkup, Finding, count_errors, ok_or_error
from preproc_gen.operations.host import PORTS, Host
from preproc_gen.protocol import configs
from preproc_gen.protocol.contract import read_contract
from preproc_gen.protocol.errors import InputError
from preproc_gen.serving.server.preflight import read_configs
from preproc_gen.spec import targets
from preproc_gen.spec.files import parse_yaml, read_bytes
from preproc_gen.spec.model import Spec

# Each model's config, as Triton's protobuf message, by the model's name.
ModelConfigs = Mapping[str, Any]

_MEBIBYTE = 1 << 20
_GIBIBYTE = 1 << 30
# The image's layers are on disk twice while Docker unpacks them.
_DISK_BYTES_TO_PULL = 35 * _GIBIBYTE
_TRITON_MEMORY_BYTES = 2 * _GIBIBYTE
_DOCKER_DEFAULT_SHARED_MEMORY = 64 * _MEBIBYTE
_SIZE_UNITS = {"k": 1 << 10, "m": _MEBIBYTE, "g": _GIBIBYTE}
# The message and the fix, for each value of `Host.docker`.
_DOCKER_PROBLEMS = {
    "missing": ("Docker is not installed.", "Install Docker Engine, or use `preproc-gen serve`."),
    "stopped": (
        "Docker is installed, but its engine does not respond.",
        "Start the engine, and add your user to the group `docker`.",
    ),
    "no compose": ("Docker has no `compose` command.", "Install docker-compose-plugin."),
}


def checkup(repository: Path, tag: str | None, host: Host) -> Checkup:
    """Run every check for this tag of Triton's image. The default is the repository's own tag."""
    models = read_configs(repository)
    manifests = all_manifests(repository)
    specs = in_container_order(repository, [manifest.spec for manifest in manifests])
    if not tag:
        # A repository of hand-written models has no spec, so it gets the default tag.
        tag = (specs[0] if specs else Spec()).serving.triton
    tag = _validated_tag(tag)

    repository_findings = [
        *_check_files(repository, manifests),
        *_check_releases(repository, specs),
        *_check_against_tag(repository, tag, specs, models),
    ]
    if not count_errors(repository_findings):
        message = f"All {len(models)} models are compatible with Triton {tag}."
        repository_findings.append(Finding("repository", "ok", message))
    repository_findings.append(_check_shared_memory(repository, specs))
    host_findings = [*_check_gpus(host, tag, models), *_check_host(host, specs)]
    return Checkup(tag, repository_findings, host_findings)


def _validated_tag(tag: str) -> str:
    try:
        return TypeAdapter(targets.Tag).validate_python(tag)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"--triton {tag}: {reason}.") from error


def _regenerate_command(repository: Path) -> str:
    return f"preproc-gen regenerate {shlex.quote(str(repository))}"


def _check_files(repository: Path, manifests: Sequence[Manifest]) -> Iterator[Finding]:
    """Report folders that are not models, and generated files that are edited or missing."""
    for name in stray_folders(repository):
        message = f"{name}/ is not a model, but Triton would try to load it and fail to start."
        fix = "Move it out, or keep the models in a folder below this one."
        yield Finding("folders", "error", message, fix)
    fix = f"Restore it with `{_regenerate_command(repository)} --force`."
    for manifest in manifests:
        for path in manifest.edited(repository):
            if (repository / path).exists():
                yield Finding("files", "warning", f"{path} was edited.", fix)
            # Triton does not read a .keep file, which only keeps a version folder from being empty.
            elif not path.endswith(".keep"):
                yield Finding("files", "error", f"{path} is missing.", fix)


def _check_releases(repository: Path, specs: Sequence[Spec]) -> Iterator[Finding]:
    """Report each pipeline that an earlier release wrote and that must be written again."""
    fix = f"Run `{_regenerate_command(repository)}`."
    for spec in specs:
        messages = []
        # Missing files are skipped here, because `_check_files` reports them.
        if any((engine_folder(repository, spec) / "1").glob("model.*")):
            messages = known_faults(spec, repository)
        if not messages and (repository / spec.ensemble / configs.CONFIG).exists():
            try:
                read_contract(configs.read_config(repository / spec.ensemble))
            except InputError as error:
                messages = [str(error)]
        for message in messages:
            # These messages end with advice, which a finding shows separately.
            yield Finding("release", "error", message.partition(" Run `")[0], fix)


def _check_against_tag(
    repository: Path, tag: str, specs: Sequence[Spec], models: ModelConfigs
) -> Iterator[Finding]:
    """Report files that the DALI, ONNX Runtime or TensorRT of this image may not load."""
    generate_again = f"Generate it again with --triton {tag}"
    if not targets.is_known(tag):
        message = f"Triton {tag} is newer than any that this release of preproc-gen knows."
        yield Finding("tag", "warning", message, "Start it, and check it with `verify --url`.")
    for spec in specs:
        if not engine_for(spec).loads_in(spec, tag):
            message = (
                f"'{spec.ensemble}' was written for DALI "
                f"{targets.dali_version(spec.serving.triton)}, but Triton {tag} has DALI "
                f"{targets.dali_version(tag)}."
            )
            yield Finding("dali", "error", message, f"{generate_again}.")
    for path in sorted(repository.glob("*/[0-9]*/model.onnx")):
        if path.is_file() and (reason := container_problem(path, tag)):
            fix = f"{generate_again}. If that fails, export the model with an older opset."
            # A container that is newer than this release may well load the file.
            is_certain = targets.is_known(tag)
            yield Finding("onnx", "error" if is_certain else "warning", f"{reason}.", fix)
    for name, config in models.items():
        if "tensorrt" in config.backend or "tensorrt" in config.platform:
            message = (
                f"'{name}' is a TensorRT plan. It loads only in the version of TensorRT that built "
                "it, and `doctor` cannot read which version that was."
            )
            fix = (
                f"Build it in nvcr.io/nvidia/tensorrt:{tag}-py3 on this kind of GPU, for batches "
                f"of {config.max_batch_size or 1}."
            )
            yield Finding("tensorrt", "warning", message, fix)


def _check_shared_memory(repository: Path, specs: Sequence[Spec]) -> Finding:
    """Check the size of /dev/shm, through which every Python step passes its tensors."""
    needed = _shared_memory_needed(specs)
    gibibytes = needed // _GIBIBYTE + 1
    if not (repository / COMPOSE).is_file():
        fix = f"Give the container --shm-size={gibibytes}g."
        return Finding("shared memory", "warning", f"There is no {COMPOSE} to check.", fix)
    available = _shared_memory_in(repository / COMPOSE)
    message = (
        f"The container gets {available // _MEBIBYTE} MiB of shared memory, and needs about "
        f"{needed // _MEBIBYTE} MiB."
    )
    fix = f"Set shm_size: {gibibytes}gb in {COMPOSE}."
    return ok_or_error("shared memory", available >= needed, message, fix)


def _shared_memory_in(compose_file: Path) -> int:
    """Return a Compose file's first shm_size in bytes, or Docker's default if it has none."""
    try:
        services = parse_yaml(read_bytes(compose_file), str(compose_file))["services"].values()
        sizes = [service["shm_size"] for service in services if "shm_size" in service]
        # Compose accepts forms such as 2gb, 2G and 2147483648.
        text = str(sizes[0]).lower().removesuffix("b")
        number, unit_bytes = float(text.rstrip("kmg")), _SIZE_UNITS.get(text[-1], 1)
        return int(number * unit_bytes)
    except (LookupError, TypeError, AttributeError, ValueError):
        return _DOCKER_DEFAULT_SHARED_MEMORY


def _shared_memory_needed(specs: Sequence[Spec]) -> int:
    """Estimate the bytes: Docker's default, and two batches for each stage with a Python step."""
    needed = _DOCKER_DEFAULT_SHARED_MEMORY
    for spec in specs:
        for stage in spec.stages:
            has_python_step = stage.decoder or stage.engine == "python"
            if has_python_step:
                needed += 2 * batch_bytes(stage)
    return needed


def _check_gpus(host: Host, tag: str, models: ModelConfigs) -> Iterator[Finding]:
    """Check the driver, the GPUs and Docker's runtime, as far as the models need them."""
    if host.is_jetson:
        yield from _check_jetson(tag, models)
        return
    if not any(configs.runs_on_gpu(config) for config in models.values()):
        yield Finding("gpu", "ok", "No model needs a GPU.")
        yield from _check_runs_without_driver(models)
        return
    min_driver = targets.min_driver(tag)
    min_capability = targets.MIN_COMPUTE_CAPABILITY
    if not host.gpus:
        fix = f"Install NVIDIA's driver {min_driver} or later, or generate with --device cpu."
        yield Finding("driver", "error", "The models need a GPU, but nvidia-smi finds none.", fix)
        return
    for gpu in host.gpus:
        yield ok_or_error(
            "driver",
            gpu.driver >= min_driver,
            f"The driver's version is {gpu.driver}. Triton {tag} needs {min_driver} or later.",
            f"Install driver {min_driver} or later, or choose an older --triton.",
        )
        yield ok_or_error(
            "gpu",
            gpu.compute_capability >= min_capability,
            f"{gpu.name} has compute capability {gpu.compute_capability}. Triton needs "
            f"{min_capability} or more.",
            "Use a T4, an RTX 20 or anything newer, or generate with --device cpu.",
        )
    yield ok_or_error(
        "runtime",
        host.has_nvidia_runtime,
        f"Docker {'has' if host.has_nvidia_runtime else 'lacks'} NVIDIA's container runtime.",
        "Install the NVIDIA Container Toolkit, run `sudo nvidia-ctk runtime configure "
        "--runtime=docker`, and restart Docker.",
    )


def _check_jetson(tag: str, models: ModelConfigs) -> Iterator[Finding]:
    for name, config in models.items():
        if config.backend == "dali":
            message = f"'{name}' needs the DALI backend, which Triton for Jetson does not have."
            yield Finding("gpu", "error", message, "Generate it with --engine python.")
    message = "This host is a Jetson, on which Triton's usual image does not run."
    fix = f"Use the tag {tag}-py3-igpu, if your JetPack supports it."
    yield Finding("gpu", "warning", message, fix)


def _check_runs_without_driver(models: ModelConfigs) -> Iterator[Finding]:
    """Report CPU models that still need NVIDIA's driver, which Compose gives only to GPU ones."""
    for name, config in models.items():
        for engine in ENGINES.values():
            for warning in engine.warnings(config):
                # An engine's warning states the problem in its first sentence, and then the fix.
                problem, _, fix = warning.partition(". ")
                message = f"'{name}' {problem}. A container with no GPU has no driver."
                yield Finding("driver", "error", message, f"{fix}.")


def _check_host(host: Host, specs: Sequence[Spec]) -> Iterator[Finding]:
    """Check Docker, the free disk and memory, and the ports."""
    if host.docker:
        yield Finding("docker", "error", *_DOCKER_PROBLEMS[host.docker])
    else:
        yield Finding("docker", "ok", "Docker and Compose are working.")
    if host.free_disk_bytes is not None and host.free_disk_bytes < _DISK_BYTES_TO_PULL:
        message = (
            f"Docker's disk has {host.free_disk_bytes // _GIBIBYTE} GiB free, and pulling the "
            f"image may take {_DISK_BYTES_TO_PULL // _GIBIBYTE} GiB."
        )
        yield Finding("disk", "warning", message, "Free some space, as with `docker image prune`.")
    needed_memory = _TRITON_MEMORY_BYTES + _shared_memory_needed(specs)
    if host.free_memory_bytes < needed_memory:
        message = (
            f"This host has {host.free_memory_bytes // _MEBIBYTE} MiB of memory free, and the "
            f"server may take {needed_memory // _MEBIBYTE} MiB."
        )
        fix = "Stop other programs, or lower serving.max_batch_size."
        yield Finding("memory", "warning", message, fix)
    for port in host.taken_ports:
        fix = f"Stop the program that listens there, or change the port in {COMPOSE}."
        yield Finding("ports", "error", f"Port {port} is in use.", fix)
    if not host.taken_ports:
        yield Finding("ports", "ok", f"The ports {', '.join(map(str, PORTS))} are free.")
