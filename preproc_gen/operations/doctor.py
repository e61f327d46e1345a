"""Whether a repository will load in a container of some tag, on this host."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from preproc_gen.build.engines.registry import ENGINES, engine_for
from preproc_gen.build.repository import manifest as manifests
from preproc_gen.build.repository.container import batch_bytes
from preproc_gen.build.repository.deployment import COMPOSE, in_container_order
from preproc_gen.models.network_file import too_new
from preproc_gen.operations.findings import Checkup, Finding, judged
from preproc_gen.operations.host import PORTS, Host
from preproc_gen.protocol import configs
from preproc_gen.protocol.errors import InputError
from preproc_gen.serving.server.preflight import read_configs
from preproc_gen.spec import targets
from preproc_gen.spec.files import parse_yaml, read_bytes
from preproc_gen.spec.model import Spec

_GIGABYTE = 1 << 30
# The image's layers are on disk twice while it is unpacked.
_DISK_BYTES = 35 * _GIGABYTE
_DOCKER_DEFAULT_SHM = 64 << 20
_TOOLKIT = (
    "Install the NVIDIA Container Toolkit, run `sudo nvidia-ctk runtime configure "
    "--runtime=docker`, and restart Docker."
)
_DOCKER = {
    "missing": ("Docker is not installed.", "Install Docker Engine, or use `preproc-gen serve`."),
    "stopped": ("Docker's engine does not answer.", "Start it, and join the group `docker`."),
    "no compose": ("Docker has no `compose` command.", "Install docker-compose-plugin."),
}


def checkup(repository: Path, tag: str | None, host: Host) -> Checkup:
    models = read_configs(repository)
    specs = in_container_order(
        repository, [each.spec for each in manifests.all_manifests(repository)]
    )
    try:
        tag = TypeAdapter(targets.Tag).validate_python(
            tag or (specs[0] if specs else Spec()).serving.triton
        )
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"--triton {tag}: {reason}.") from error
    assert tag
    in_files = [*_of_files(repository, specs), *_against_tag(repository, tag, specs, models)]
    if not any(each.level == "error" for each in in_files):
        in_files.append(Finding("repository", "ok", f"{len(models)} models fit Triton {tag}."))
    in_files.append(_of_shared_memory(repository, specs))
    return Checkup(tag, in_files, [*_of_gpu(host, tag, models), *_of_host(host, specs)])


def _of_files(repository: Path, specs: Sequence[Spec]) -> Iterator[Finding]:
    for name in manifests.stray_folders(repository):
        fix = "Move it out, or keep the models in a folder below this one."
        yield Finding("folders", "error", f"Triton would take {name}/ for a model, and stop.", fix)
    fix = f"Restore it with `preproc-gen regenerate {shlex.quote(str(repository))} --force`."
    for manifest in manifests.all_manifests(repository):
        for path in manifest.edited(repository):
            if (repository / path).exists():
                yield Finding("files", "warning", f"{path} was edited.", fix)
            elif not path.endswith(".keep"):
                yield Finding("files", "error", f"{path} is missing.", fix)
    for spec in specs:
        if any((manifests.engine_folder(repository, spec) / "1").glob("model.*")):
            for fault in manifests.known_faults(spec, repository):
                cause, _, cure = fault.rpartition(" Run ")
                yield Finding("release", "error", cause, f"Run {cure}")


def _against_tag(
    repository: Path, tag: str, specs: Sequence[Spec], models: dict[str, Any]
) -> Iterator[Finding]:
    again = f"Generate it again with --triton {tag}"
    if not targets.is_known(tag):
        problem = f"Triton {tag} is newer than this release knows."
        yield Finding("tag", "warning", problem, "Check it with `verify --url`.")
    for spec in specs:
        if not engine_for(spec).loads_in(spec, tag):
            written, has = map(targets.dali_version, (spec.serving.triton, tag))
            problem = f"'{spec.ensemble}' is for DALI {written}, and Triton {tag} has {has}."
            yield Finding("dali", "error", problem, f"{again}.")
    for path in sorted(repository.glob("*/[0-9]*/model.onnx")):
        if path.is_file() and (newness := too_new(path, tag)):
            fix = f"{again}, and if need be export with an older opset."
            yield Finding(
                "onnx", "error" if targets.is_known(tag) else "warning", f"{newness}.", fix
            )
    for name, config in models.items():
        if "tensorrt" in config.backend + config.platform:
            yield Finding(
                "tensorrt",
                "warning",
                f"'{name}' loads only under the TensorRT that built it, which cannot be read here.",
                f"Build it in nvcr.io/nvidia/tensorrt:{tag}-py3 on this kind of GPU, for batches "
                f"of {config.max_batch_size or 1}.",
            )


def _of_shared_memory(repository: Path, specs: Sequence[Spec]) -> Finding:
    """Each Python step passes its tensors through /dev/shm."""
    path, needed = repository / COMPOSE, _shared_memory_needed(specs)
    gigabytes, given = needed // _GIGABYTE + 1, _DOCKER_DEFAULT_SHM
    if not path.is_file():
        fix = f"Give the container --shm-size={gigabytes}g."
        return Finding("shared memory", "warning", f"There is no {COMPOSE} to check.", fix)
    with suppress(LookupError, TypeError, AttributeError, ValueError, StopIteration):
        services = parse_yaml(read_bytes(path), str(path))["services"].values()
        size = next(each["shm_size"] for each in services if "shm_size" in each)
        text = str(size).lower().rstrip("b")
        given = int(float(text.rstrip("kmg")) * 1024 ** (1 + "kmg".find(text[-1])))
    sizes = f"The container gets {given >> 20} MiB, and needs about {needed >> 20}."
    fix = f"Set shm_size: {gigabytes}gb in {COMPOSE}."
    return judged("shared memory", given >= needed, sizes, fix)


def _shared_memory_needed(specs: Sequence[Spec]) -> int:
    in_python = [
        spec for each in specs for spec in each.stages if spec.decoder or spec.engine == "python"
    ]
    return _DOCKER_DEFAULT_SHM + sum(2 * batch_bytes(spec) for spec in in_python)


def _of_gpu(host: Host, tag: str, models: dict[str, Any]) -> Iterator[Finding]:
    least, oldest = targets.least_driver(tag), targets.LEAST_COMPUTE_CAPABILITY
    if host.is_jetson:
        yield from _of_jetson(tag, models)
    elif not any(map(configs.runs_on_gpu, models.values())):
        yield Finding("gpu", "ok", "No model needs a GPU.")
        yield from _without_driver(models)
    elif not host.gpus:
        fix = f"Install NVIDIA's driver {least} or later, or generate with --device cpu."
        yield Finding("driver", "error", "nvidia-smi finds no GPU.", fix)
    else:
        for name, driver, capability in host.gpus:
            fact = f"The driver is {driver}, and Triton {tag} needs {least}."
            fix = f"Install driver {least} or later, or choose an older --triton."
            yield judged("driver", driver >= least, fact, fix)
            fact = f"{name} has compute capability {capability}, and {oldest} is needed."
            fix = "Use a T4, an RTX 20 or anything newer, or --device cpu."
            yield judged("gpu", capability >= oldest, fact, fix)
        fact = f"Docker {'has' if host.has_nvidia_runtime else 'lacks'} NVIDIA's runtime."
        yield judged("runtime", host.has_nvidia_runtime, fact, _TOOLKIT)


def _of_jetson(tag: str, models: dict[str, Any]) -> Iterator[Finding]:
    for name, config in models.items():
        if config.backend == "dali":
            problem = f"'{name}' needs DALI, which Jetson's Triton lacks."
            yield Finding("gpu", "error", problem, "Generate it with --engine python.")
    fix = f"Use the tag {tag}-py3-igpu, if your JetPack supports it."
    yield Finding("gpu", "warning", "A Jetson has images of its own.", fix)


def _without_driver(models: dict[str, Any]) -> Iterator[Finding]:
    """Compose gives a CPU repository no driver, even where the host has one."""
    for name, config in models.items():
        for warning in (each for engine in ENGINES.values() for each in engine.warnings(config)):
            problem, _, fix = warning.partition(". There, ")
            problem = f"'{name}' {problem}, as in a container with no GPU."
            yield Finding("driver", "error", problem, f"{fix[0].upper()}{fix[1:]}.")


def _of_host(host: Host, specs: Sequence[Spec]) -> Iterator[Finding]:
    if host.docker:
        yield Finding("docker", "error", *_DOCKER[host.docker])
    else:
        yield Finding("docker", "ok", "Docker and Compose answer.")
    if (free := host.free_disk_bytes) is not None and free < _DISK_BYTES:
        problem = f"Docker has {free >> 30} GiB free, and pulling may take {_DISK_BYTES >> 30}."
        yield Finding("disk", "warning", problem, "Free some, as with `docker image prune`.")
    free, needed = host.free_memory_bytes, _shared_memory_needed(specs) + 2 * _GIGABYTE
    if free < needed:
        problem = f"{free >> 20} MiB is free, and the server may take {needed >> 20}."
        fix = "Stop something, or lower serving.max_batch_size."
        yield Finding("memory", "warning", problem, fix)
    for port in host.taken_ports:
        fix = f"Stop what listens there, or change the port in {COMPOSE}."
        yield Finding("ports", "error", f"Port {port} is in use.", fix)
    if not host.taken_ports:
        yield Finding("ports", "ok", f"{', '.join(map(str, PORTS))} are free.")
