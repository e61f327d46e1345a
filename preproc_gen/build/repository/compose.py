"""This module writes a repository's docker-compose.yml."""

import yaml

from preproc_gen.build.repository.container import (
    ALLOCATOR,
    ENTRYPOINT,
    MODELS_FOLDER,
    WATCHDOG,
    Container,
    template_bytes,
)
from preproc_gen.protocol.tensors import TENSORRT_CACHE

_START_SECONDS = 120
_CACHE_VOLUME = "tensorrt-cache"


def compose_file(container: Container) -> bytes:
    """Return a Compose file that serves the folder in which it lies."""
    document = yaml.safe_load(template_bytes("docker-compose.yml"))
    watchdog = f"{MODELS_FOLDER}/{WATCHDOG}"
    service = document["services"]["triton"]
    service["image"] = container.image
    service["entrypoint"] = [ENTRYPOINT, "python3", watchdog]
    service["command"] = container.command(MODELS_FOLDER)
    service["environment"] = ALLOCATOR
    service["shm_size"] = f"{container.shared_memory_gibibytes}gb"
    service["healthcheck"]["test"] = ["CMD", *container.ready_command(watchdog)]
    service["healthcheck"]["start_period"] = f"{_START_SECONDS + container.build_seconds}s"
    if container.packages:
        service["build"] = "."
        service["pull_policy"] = "build"
    if container.tensorrt_networks:
        # The repository is mounted read-only. A named volume also outlives the container.
        service["volumes"].append(f"{_CACHE_VOLUME}:{TENSORRT_CACHE}")
        document["volumes"] = {_CACHE_VOLUME: {}}
    if not container.gpu:
        del service["deploy"]
    return yaml.safe_dump(document, sort_keys=False).encode()
