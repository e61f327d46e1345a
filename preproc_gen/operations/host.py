"""What this machine offers to Triton's container."""

import json
import platform
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from preproc_gen.protocol.errors import SetupError
from preproc_gen.serving.server.preflight import Ports, claim

PORTS = Ports(8000, 8001, 8002)


class Gpu(NamedTuple):
    name: str
    driver: int
    compute_capability: float


@dataclass(frozen=True)
class Host:
    is_jetson: bool
    gpus: list[Gpu]
    # What is wrong with Docker, if anything: "missing", "stopped" or "no compose".
    docker: str | None
    has_nvidia_runtime: bool
    # None where Docker does not say where it keeps images.
    free_disk_bytes: int | None
    free_memory_bytes: int
    taken_ports: list[int]


def _output(*command: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, capture_output=True, check=True, text=True, timeout=20
        ).stdout
    return None


def gpus_in(listing: str) -> list[Gpu]:
    """From nvidia-smi's lines of name, driver_version and compute_cap."""
    gpus = []
    for line in listing.splitlines():
        with suppress(ValueError):
            name, driver, capability = line.rsplit(",", 2)
            gpus.append(Gpu(name.strip(), int(driver.partition(".")[0]), float(capability)))
    return gpus


def _is_taken(port: int) -> bool:
    try:
        claim(Ports(port))
    except SetupError:
        return True
    return False


def examine() -> Host:
    info, free = {}, None
    with suppress(ValueError):
        info = json.loads(_output("docker", "info", "--format", "{{json .}}") or "{}")
    with suppress(OSError, KeyError):
        free = shutil.disk_usage(info["DockerRootDir"]).free
    docker = None
    if not info.get("ServerVersion"):
        docker = "stopped" if shutil.which("docker") else "missing"
    elif _output("docker", "compose", "version") is None:
        docker = "no compose"
    listing = _output(
        "nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"
    )
    # Compose's device request needs only the toolkit's hook, which need not be a listed runtime.
    runtime = "nvidia" in (info.get("Runtimes") or ()) or shutil.which(
        "nvidia-container-runtime-hook"
    )
    return Host(
        "tegra" in platform.release(),
        gpus_in(listing or ""),
        docker,
        bool(runtime),
        free,
        psutil.virtual_memory().available,
        list(filter(_is_taken, PORTS)),
    )
