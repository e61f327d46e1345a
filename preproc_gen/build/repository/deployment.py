"""This module plans the files that serve a whole repository, such as docker-compose.yml.

All pipelines share these files, so no pipeline's manifest lists them. Instead, each file begins
with a seal: a line with the hash of the rest of the file. A file whose hash does not match has been
edited, and a file without a seal is the user's.

The files lie directly in the repository, because Triton takes every folder there for a model.
"""

import codecs
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.repository.compose import compose_file
from preproc_gen.build.repository.container import (
    LARGEST_POOL_BYTES,
    MEBIBYTE,
    WATCHDOG,
    Container,
    template_bytes,
)
from preproc_gen.build.repository.dockerfiles import (
    MODELS_DOCKERFILE,
    models_dockerfile,
    packages_dockerfile,
)
from preproc_gen.build.repository.kubernetes import (
    Workload,
    adapter_values,
    resource_name,
    resources_in,
)
from preproc_gen.build.repository.monitoring import alert_rules, dashboard
from preproc_gen.build.repository.pod_resources import pod_resources
from preproc_gen.protocol.errors import WarningNote
from preproc_gen.spec.kubernetes import Kubernetes
from preproc_gen.spec.model import Spec

COMPOSE = "docker-compose.yml"
DOCKERFILE = "Dockerfile"
KUBERNETES = "kubernetes.yaml"
KUSTOMIZATION = "kustomization.yaml"
ADAPTER = "prometheus-adapter.yaml"
RULES = "prometheus-rules.yaml"
DASHBOARD = "grafana-dashboard.json"
_CONTAINER_FILES = (COMPOSE, DOCKERFILE, WATCHDOG)
_CLUSTER_FILES = (KUBERNETES, KUSTOMIZATION, MODELS_DOCKERFILE, ADAPTER, RULES, DASHBOARD)
_SEAL = b"Written by preproc-gen. sha256:"


@dataclass
class SharedFiles:
    """Holds the planned changes to a repository's shared files."""

    # The files to write, by name.
    contents: dict[str, bytes] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    # The files among `contents` and `removed` that the user has edited.
    edited: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan_files(
    folder: Path,
    specs: Sequence[Spec],
    staged: Path | None = None,
    keep_cluster_edits: bool = False,
) -> SharedFiles:
    """Work out which shared files to write and remove. This function changes nothing on disk.

    Args:
        folder: The repository.
        specs: Every pipeline version that it will hold. The first one chooses the container's
            image. With none, all shared files are removed.
        staged: A folder with models that are about to be moved into the repository.
        keep_cluster_edits: Whether to leave edited Kubernetes and monitoring files as they are,
            instead of listing them in `edited`.
    """
    plan = SharedFiles()
    bodies: dict[str, bytes] = {}
    workload = None
    previous_resources = resources_in(_read(folder / KUBERNETES) or b"")
    if specs:
        container = Container.for_pipelines(specs)
        bodies |= _container_files(container)
        plan.notes += _pool_notes(container)
        if sections := _kubernetes_settings(specs):
            pipeline, settings = next(iter(sections.items()))
            plan.notes += _overridden_settings_warnings(sections)
            workload = Workload(
                name=resource_name(settings, pipeline, previous_resources),
                container=container,
                settings=settings,
                resources=pod_resources(specs, [staged, folder] if staged else [folder]),
            )
            bodies |= _cluster_files(workload)

    for name in (*_CONTAINER_FILES, *_CLUSTER_FILES):
        keep_edits = keep_cluster_edits and name in _CLUSTER_FILES
        _plan_file(plan, folder / name, bodies.get(name), keep_edits)

    if workload and KUBERNETES in plan.contents:
        if plan.contents[KUBERNETES] != _read(folder / KUBERNETES):
            plan.notes += workload.notes()
        plan.notes += workload.leftover_warnings(previous_resources)
    plan.notes += _incompatible_pipeline_warnings(specs)
    return plan


def in_container_order(folder: Path, specs: Sequence[Spec]) -> list[Spec]:
    """Sort specs so that those for the Triton tag in the repository's Compose file come first.

    The first spec chooses the container's image, so this order keeps the current image.
    """
    compose = _read(folder / COMPOSE) or b""

    def has_another_tag(spec: Spec) -> bool:
        return f":{spec.serving.triton}".encode() not in compose

    return sorted(specs, key=has_another_tag)


def _kubernetes_settings(specs: Sequence[Spec]) -> dict[str, Kubernetes]:
    """Return each pipeline's `kubernetes` section. The first one is to be used for all of them.

    A pipeline's newest section counts. Sections that hold only defaults come last, so that adding
    a pipeline with a plain --kubernetes keeps the bucket or image of the others.
    """
    sections: dict[str, Kubernetes] = {}
    for name in dict.fromkeys(spec.name for spec in specs):
        versions = [spec for spec in specs if spec.name == name]
        for spec in sorted(versions, key=lambda spec: spec.version or 1):
            if spec.kubernetes:
                sections[name] = spec.kubernetes
    defaults = Kubernetes()
    customised = {name: section for name, section in sections.items() if section != defaults}
    plain = {name: section for name, section in sections.items() if section == defaults}
    return customised | plain


def _overridden_settings_warnings(sections: dict[str, Kubernetes]) -> Iterator[str]:
    """Warn of each pipeline that has settings which differ from the first pipeline's."""
    (chosen_pipeline, chosen), *overridden = sections.items()
    for pipeline, section in overridden:
        keys = [
            f"kubernetes.{key}"
            for key, value in section.model_dump(exclude_defaults=True).items()
            if value != getattr(chosen, key)
        ]
        if keys:
            warning = (
                f"all pipelines share one Deployment, which follows '{chosen_pipeline}', so it "
                f"does not use {', '.join(keys)} of '{pipeline}'. Generate every pipeline with "
                "the same kubernetes settings."
            )
            yield WarningNote(warning)


def _container_files(container: Container) -> dict[str, bytes]:
    bodies = {COMPOSE: compose_file(container), WATCHDOG: template_bytes(WATCHDOG)}
    if container.packages:
        bodies[DOCKERFILE] = packages_dockerfile(container)
    return bodies


def _cluster_files(workload: Workload) -> dict[str, bytes]:
    bodies = {
        KUBERNETES: workload.as_bytes(),
        KUSTOMIZATION: template_bytes(KUSTOMIZATION),
        RULES: alert_rules(workload.container.pipelines),
        DASHBOARD: dashboard(workload.container.pipelines),
    }
    if workload.settings.queue_milliseconds:
        bodies[ADAPTER] = adapter_values()
    if workload.settings.models_in_image:
        bodies[MODELS_DOCKERFILE] = models_dockerfile(workload.container)
    return bodies


def _plan_file(plan: SharedFiles, path: Path, body: bytes | None, keep_edits: bool) -> None:
    """Add one file to the plan. `body` is None if the repository does not need the file."""
    name = path.name
    existing = _read(path)
    generated = None if body is None else _sealed(name, body)
    if existing is not None and _SEAL not in existing:
        if generated:
            plan.notes.append(f"Kept your own {name}. Remove it to have one generated.")
        return
    if existing is not None and _is_edited(name, existing):
        if keep_edits:
            # The seal is the hash of what was generated, so it shows whether that has changed.
            if generated is None or _first_line(generated) not in existing:
                plan.notes.append(_outdated_warning(name))
            return
        plan.edited.append(name)
    if generated:
        plan.contents[name] = generated
    elif existing is not None:
        plan.removed.append(name)


def _read(path: Path) -> bytes | None:
    """Return a file's text, without the changes that Git or an editor makes on Windows."""
    if not path.is_file():
        return None
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _sealed(name: str, body: bytes) -> bytes:
    """Return the body with its seal as the first line."""
    first_line = b"# %s"
    if name.endswith(".json"):
        # JSON has no comments, so the first line holds the opening brace and a key with the seal.
        first_line = b'{"description": "%s",'
        body = body.removeprefix(b"{\n")
    seal = _SEAL + hashlib.sha256(body).hexdigest().encode()
    return first_line % seal + b"\n" + body


def _first_line(content: bytes) -> bytes:
    return content.partition(b"\n")[0]


def _is_edited(name: str, content: bytes) -> bool:
    """Return whether the seal in a file's first line does not match the rest of the file."""
    _, _, body = content.partition(b"\n")
    return content != _sealed(name, body)


def _outdated_warning(name: str) -> str:
    advice = "Move your edits to a Kustomize overlay" if name == KUBERNETES else "Keep a copy"
    return WarningNote(
        f"kept {name}, which you have edited, but it no longer matches the repository. {advice}, "
        "then delete the file and run `preproc-gen regenerate` to get a current one."
    )


def _pool_notes(container: Container) -> Iterator[str]:
    if container.needed_pool_bytes > LARGEST_POOL_BYTES:
        yield (
            f"The requests in flight can hold {container.needed_pool_bytes // MEBIBYTE} MiB of "
            f"tensors, and the CUDA pool is capped at {LARGEST_POOL_BYTES // MEBIBYTE} MiB. Under "
            "heavy load the rest pass through host memory, which is slower. To avoid that, lower "
            "serving.max_queue or serving.max_batch_size."
        )


def _incompatible_pipeline_warnings(specs: Sequence[Spec]) -> Iterator[str]:
    """Warn of each pipeline that will not load in the container that the first spec chooses."""
    for spec in specs[1:]:
        tag = specs[0].serving.triton
        if not engine_for(spec).loads_in(spec, tag):
            warning = (
                f"'{spec.ensemble}' was written for Triton {spec.serving.triton} and will not "
                f"load in {tag}. Generate it again with --triton {tag}."
            )
            yield WarningNote(warning)
