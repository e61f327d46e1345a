"""This module finds out what this machine can offer to Triton's container."""

import json
import platform
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil

from preproc_gen.protocol.errors import SetupError
from preproc_gen.serving.server.preflight import Ports, find_free_ports

# The ports that the generated Compose file publishes.
PORTS = Ports(8000, 8001, 8002)


class Gpu(NamedTuple):
    """Describes one GPU. `driver` is the major version of NVIDIA's driver."""

    name: str
    driver: int
    compute_capability: float


@dataclass(frozen=True)
class Host:
    """Holds the facts about a machine that `doctor` judges."""

    is_jetson: bool
    gpus: list[Gpu]
    # This is Docker's problem: "missing", "stopped" or "no compose". None means that Docker works.
    docker: str | None
    has_nvidia_runtime: bool
    # None if Docker does not say where it keeps its images.
    free_disk_bytes: int | None
    free_memory_bytes: int
    taken_ports: list[int]


def examine() -> Host:
    """Ask Docker, nvidia-smi and the operating system about this machine."""
    docker_info: dict[str, Any] = {}
    with suppress(ValueError):
        docker_info = json.loads(_output_of("docker", "info", "--format", "{{json .}}") or "{}")
    free_disk_bytes = None
    with suppress(OSError, KeyError):
        free_disk_bytes = shutil.disk_usage(docker_info["DockerRootDir"]).free
    gpu_listing = _output_of(
        "nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"
    )
    # Compose's request for a device needs only the toolkit's hook, which Docker may not list.
    is_runtime_listed = "nvidia" in (docker_info.get("Runtimes") or ())
    has_hook = shutil.which("nvidia-container-runtime-hook") is not None
    return Host(
        is_jetson="tegra" in platform.release(),
        gpus=gpus_in(gpu_listing or ""),
        docker=_docker_problem(docker_info),
        has_nvidia_runtime=is_runtime_listed or has_hook,
        free_disk_bytes=free_disk_bytes,
        free_memory_bytes=psutil.virtual_memory().available,
        taken_ports=[port for port in PORTS if _is_taken(port)],
    )


def gpus_in(listing: str) -> list[Gpu]:
    """Parse nvidia-smi's lines, each of which holds a name, driver_version and compute_cap."""
    gpus = []
    for line in listing.splitlines():
        # nvidia-smi also prints its own errors, which are skipped.
        with suppress(ValueError):
            name, driver, capability = line.rsplit(",", 2)
            gpus.append(Gpu(name.strip(), int(driver.partition(".")[0]), float(capability)))
    return gpus


def _docker_problem(docker_info: dict[str, Any]) -> str | None:
    if not docker_info.get("ServerVersion"):
        return "stopped" if shutil.which("docker") else "missing"
    if _output_of("docker", "compose", "version") is None:
        return "no compose"
    return None


def _output_of(*command: str) -> str | None:
    """Return what a command prints, or None if it is missing, fails or hangs."""
    try:
        process = subprocess.run(command, capture_output=True, check=True, text=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return None
    return process.stdout


def _is_taken(port: int) -> bool:
    try:
        find_free_ports(Ports(port))
    except SetupError:
        return True
    return False
