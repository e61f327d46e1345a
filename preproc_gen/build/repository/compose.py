"""docker-compose.yml for a repository."""

import yaml

from preproc_gen.build.repository.container import (
    ALLOCATOR,
    ENTRYPOINT,
    WATCHDOG,
    Container,
    template,
)


def compose_file(container: Container) -> bytes:
    (document,) = template("docker-compose.yml")
    service = document["services"]["triton"]
    service["image"] = container.image
    service["entrypoint"] = [ENTRYPOINT, "python3", f"/models/{WATCHDOG}"]
    service["healthcheck"]["test"] = ["CMD", *container.ready_command()]
    service["command"] = container.command("/models")
    service["environment"] = ALLOCATOR
    if container.packages:
        service |= {"build": ".", "pull_policy": "build"}
    if not container.gpu:
        del service["deploy"]
    return yaml.safe_dump(document, sort_keys=False).encode()
