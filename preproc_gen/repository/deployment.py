"""The files that serve a whole repository, which all of its pipelines share.

No one manifest can own them, so each opens with a hash of its own text, which shows an edit.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from preproc_gen.repository.compose import compose_file
from preproc_gen.repository.container import Container
from preproc_gen.repository.kubernetes import kubernetes_file
from preproc_gen.spec.model import Spec
from preproc_gen.spec.targets import FIRST_DALI_2_TAG

COMPOSE = "docker-compose.yml"
KUBERNETES = "kubernetes.yaml"
_SEAL = b"# Written by preproc-gen. sha256:"


@dataclass
class SharedFiles:
    contents: dict[str, bytes] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _sealed(body: bytes) -> bytes:
    return _SEAL + hashlib.sha256(body).hexdigest().encode() + b"\n" + body


def plan_files(folder: Path, spec: Spec, others: Sequence[Spec]) -> SharedFiles:
    container = Container.for_pipelines([spec, *others])
    cluster = next((each.kubernetes for each in (spec, *others) if each.kubernetes), None)
    bodies = {
        COMPOSE: compose_file(container),
        KUBERNETES: kubernetes_file(container, cluster) if cluster else None,
    }
    shared = SharedFiles()
    for name, body in bodies.items():
        present = (folder / name).read_bytes() if (folder / name).exists() else None
        if present is not None and _SEAL not in present:
            if body:
                shared.notes.append(f"Kept your own {name}. Remove it to have one generated.")
            continue
        if present is not None and present != _sealed(present.partition(b"\n")[2]):
            shared.edited.append(name)
        if body:
            shared.contents[name] = _sealed(body)
        elif present is not None:
            shared.removed.append(name)
    for other in others:
        if (other.serving.triton < FIRST_DALI_2_TAG) != (spec.serving.triton < FIRST_DALI_2_TAG):
            shared.notes.append(
                f"Warning: '{other.name}' was written for Triton {other.serving.triton} and will "
                f"not load in {spec.serving.triton}. Generate it again with that --triton."
            )
    return shared
