"""docker-compose.yml for a repository."""

import yaml

from preproc_gen.repository.container import Container, template


def compose_file(container: Container) -> bytes:
    (document,) = template("docker-compose.yml")
    service = document["services"]["triton"]
    service["image"] = container.image
    service["command"] = container.command("/models")
    if not container.gpu:
        del service["deploy"]
    return yaml.safe_dump(document, sort_keys=False).encode()
