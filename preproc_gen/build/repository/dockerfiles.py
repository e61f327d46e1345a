"""This module writes the Dockerfiles that extend NVIDIA's image."""

import json

from preproc_gen.build.repository.container import (
    ALLOCATOR,
    ENTRYPOINT,
    MODELS_FOLDER,
    WATCHDOG,
    Container,
    template_bytes,
)
from preproc_gen.protocol.tensors import TENSORRT_CACHE
from preproc_gen.spec import targets

MODELS_DOCKERFILE = "Dockerfile.models"


def packages_dockerfile(container: Container) -> bytes:
    """Return a Dockerfile that adds the Python packages that the pipelines need."""
    text = template_bytes("Dockerfile").decode()
    text = text.format(image=targets.container_image(container.tag))
    if container.packages:
        packages = " ".join(f'"{package}"' for package in container.packages)
        text += f"RUN pip install --no-cache-dir --only-binary=:all: {packages}\n"
    return text.encode()


def models_dockerfile(container: Container) -> bytes:
    """Return a Dockerfile for an image that holds the repository, and serves it when it is run."""
    lines = [
        "# The pods run as user 1000, who must be able to read files of any mode.",
        f"COPY --chown=1000:1000 . {MODELS_FOLDER}",
        *(f"ENV {name}={value}" for name, value in ALLOCATOR.items()),
        f"ENTRYPOINT {json.dumps([ENTRYPOINT, 'python3', f'{MODELS_FOLDER}/{WATCHDOG}'])}",
        f"CMD {json.dumps(container.command(MODELS_FOLDER))}",
    ]
    if container.tensorrt_networks:
        lines.insert(0, f"RUN install -d -o 1000 -g 1000 {TENSORRT_CACHE}")
    return packages_dockerfile(container) + "".join(f"{line}\n" for line in lines).encode()
