"""The files that serve a whole repository, which all of its pipelines share.

No one manifest can own them, so each opens with a hash of its own text, which shows an edit.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.repository.compose import compose_file
from preproc_gen.build.repository.container import WATCHDOG, Container, template_bytes
from preproc_gen.build.repository.kubernetes import adapter_values, cluster_notes, kubernetes_file
from preproc_gen.build.repository.monitoring import alert_rules, dashboard
from preproc_gen.protocol.errors import WarningNote
from preproc_gen.spec.model import Spec

COMPOSE = "docker-compose.yml"
KUBERNETES = "kubernetes.yaml"
DOCKERFILE = "Dockerfile"
ADAPTER = "prometheus-adapter.yaml"
RULES = "prometheus-rules.yaml"
DASHBOARD = "grafana-dashboard.json"
_SEAL = b"Written by preproc-gen. sha256:"


@dataclass
class SharedFiles:
    contents: dict[str, bytes] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _sealed(name: str, body: bytes) -> bytes:
    """JSON has no comments, so there the seal is the first key, and follows the opening brace."""
    if name.endswith(".json"):
        body = body.removeprefix(b"{\n")
    seal = _SEAL + hashlib.sha256(body).hexdigest().encode()
    first_line = b'{"description": "%s",' if name.endswith(".json") else b"# %s"
    return first_line % seal + b"\n" + body


def plan_files(folder: Path, specs: Sequence[Spec]) -> SharedFiles:
    """The first spec chooses the container. With none, the files go."""
    shared = SharedFiles()
    bodies: dict[str, bytes | None] = dict.fromkeys(
        [COMPOSE, DOCKERFILE, WATCHDOG, KUBERNETES, ADAPTER, RULES, DASHBOARD]
    )
    if specs:
        container = Container.for_pipelines(specs)
        bodies |= {COMPOSE: compose_file(container), DOCKERFILE: container.dockerfile()}
        bodies[WATCHDOG] = template_bytes(WATCHDOG)
        if cluster := next((each.kubernetes for each in specs if each.kubernetes), None):
            bodies[KUBERNETES] = kubernetes_file(container, cluster)
            bodies[RULES] = alert_rules(container.pipelines)
            bodies[DASHBOARD] = dashboard(container.pipelines)
            bodies[ADAPTER] = adapter_values() if cluster.queue_milliseconds else None
            shared.notes += cluster_notes(container, cluster) if specs[0].kubernetes else []
    for name, body in bodies.items():
        present = (folder / name).read_bytes() if (folder / name).exists() else None
        if present is not None and _SEAL not in present:
            if body:
                shared.notes.append(f"Kept your own {name}. Remove it to have one generated.")
            continue
        if present is not None and present != _sealed(name, present.partition(b"\n")[2]):
            shared.edited.append(name)
        if body:
            shared.contents[name] = _sealed(name, body)
        elif present is not None:
            shared.removed.append(name)
    shared.notes += _of_other_containers(specs)
    return shared


def _of_other_containers(specs: Sequence[Spec]) -> Iterator[str]:
    for other in specs[1:]:
        if not engine_for(other).loads_in(other, specs[0].serving.triton):
            warning = (
                f"'{other.ensemble}' was written for Triton {other.serving.triton} and will not "
                f"load in {specs[0].serving.triton}. Generate it again with that --triton."
            )
            yield WarningNote(warning)


def in_container_order(folder: Path, specs: Sequence[Spec]) -> list[Spec]:
    """Those first whose tag the repository's compose file has."""
    compose = (folder / COMPOSE).read_bytes() if (folder / COMPOSE).is_file() else b""
    return sorted(specs, key=lambda spec: f":{spec.serving.triton}".encode() not in compose)
