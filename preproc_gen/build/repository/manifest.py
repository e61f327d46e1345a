"""This module reads and writes manifests, which record a pipeline's spec and its files."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter, ValidationError

from preproc_gen import __version__
from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.graph.served_copy import REWRITTEN_FILES
from preproc_gen.protocol.configs import read_config
from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.protocol.tensors import network_model, preprocess_model, versioned
from preproc_gen.spec.files import read_bytes, read_json
from preproc_gen.spec.migrations import check_format, stored_spec
from preproc_gen.spec.model import Spec

MANIFEST = "manifest.json"
VERSIONS = "versions.json"
_TOOL = "preproc-gen"
_VERSIONS_FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    """Holds the resolved spec of one version of a pipeline, and the files that it owns."""

    spec: Spec
    # SHA-256 by path in the repository.
    files: dict[str, str]

    def as_bytes(self) -> bytes:
        """Return the content of manifest.json."""
        content = {
            "format": self.spec.format,
            "generator": _TOOL,
            "versions": {_TOOL: __version__, **engine_for(self.spec).versions(self.spec)},
            "spec": self.spec.model_dump(mode="json"),
            "files": dict(sorted(self.files.items())),
        }
        return json.dumps(content, indent=2).encode() + b"\n"

    @property
    def models(self) -> list[str]:
        """Return the names of the Triton models that the pipeline owns."""
        return sorted({path.partition("/")[0] for path in self.files})

    @property
    def weights(self) -> dict[str, str]:
        """Return the hash of each file of the pipeline's networks."""
        folders = tuple(f"{network_model(stage.stem)}/1/" for stage in self.spec.stages)
        return {path: digest for path, digest in self.files.items() if path.startswith(folders)}

    @property
    def original_weights(self) -> set[str]:
        """Return the hashes of the user's own model files, without fused or converted copies."""
        return {
            digest
            for path, digest in self.weights.items()
            if PurePosixPath(path).name not in REWRITTEN_FILES
        }

    def edited(self, repository: Path) -> list[str]:
        """Return the files that differ from what was generated, or that are missing."""
        return [name for name, digest in self.files.items() if sha256(repository / name) != digest]


def engine_folder(repository: Path, spec: Spec) -> Path:
    """Return the folder of the model that does the preprocessing."""
    preprocess_folder = repository / preprocess_model(spec.stem)
    steps = read_config(preprocess_folder).ensemble_scheduling.step
    if not steps:
        # NAME_preprocess is the engine's own model, and not an ensemble.
        return preprocess_folder
    if len(steps) == 1:
        return repository / steps[0].model_name
    # The first of several steps is the guard.
    return repository / steps[1].model_name


def known_faults(spec: Spec, repository: Path) -> list[str]:
    """Return the faults that an earlier release wrote into this pipeline, each with its fix."""
    if spec.is_staged:
        return []
    folder = engine_folder(repository, spec)
    command = f"preproc-gen regenerate {shlex.quote(str(repository))}"
    return [
        f"'{spec.name}' must be regenerated: {fault}. Run `{command}`, and restart the server."
        for fault in engine_for(spec).known_faults(spec, lambda path: read_bytes(folder / path))
    ]


def sha256(path: Path) -> str | None:
    """Return a file's hash, or None if there is no such file."""
    if not path.is_file():
        return None
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def check_inside(names: Iterable[str], listing: Path) -> None:
    """Raise InputError if any of these paths, from the file `listing`, leaves the repository."""
    for name in map(PurePosixPath, names):
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{listing} lists {name}, outside the repository. Remove that entry.")


def read_manifest(path: Path) -> Manifest:
    """Read a manifest of any format that this release knows."""
    content = read_json(path)
    check_format(content, str(path))
    spec, files = content.get("spec"), content.get("files")
    if not isinstance(spec, dict) or not isinstance(files, dict):
        raise InputError(
            f"{path} lacks its 'spec' or its 'files'. Restore it, or delete the pipeline."
        )
    check_inside(files, path)
    return Manifest(stored_spec(spec, str(path)), files)


def manifest_names(repository: Path) -> list[str]:
    """Return the folders that hold a manifest, one for each version of each pipeline.

    A user's own model may have a file of the same name, so the content decides.
    """
    return sorted(
        path.parent.name
        for path in repository.glob(f"*/{MANIFEST}")
        if _TOOL.encode() in path.read_bytes()
    )


def all_manifests(repository: Path) -> list[Manifest]:
    """Return every manifest in the repository, sorted by name and version."""
    manifests = [read_manifest(repository / name / MANIFEST) for name in manifest_names(repository)]
    return sorted(manifests, key=lambda manifest: (manifest.spec.name, manifest.spec.version or 1))


def pipeline_names(repository: Path) -> list[str]:
    """Return the names of the pipelines, without their versions."""
    with_versions = {
        path.parent.name
        for path in repository.glob(f"*/{VERSIONS}")
        if _TOOL.encode() in path.read_bytes()
    }
    without_versions = [
        name
        for name in manifest_names(repository)
        if re.sub(r"_v\d+$", "", name) not in with_versions
    ]
    return sorted({*with_versions, *without_versions})


@dataclass(frozen=True)
class Versions:
    """Holds NAME/versions.json, which a pipeline has once it has several versions."""

    # The version that clients get when they call NAME.
    live: int
    # The versions that were live before, with the most recent last.
    earlier: Sequence[int]
    # The highest number so far. A number is never used twice, even after its version is removed,
    # because a server may still hold that version.
    newest: int

    def as_bytes(self) -> bytes:
        """Return the content of versions.json."""
        content = {"format": _VERSIONS_FORMAT, "generator": _TOOL, **asdict(self)}
        return json.dumps(content, indent=2).encode() + b"\n"


def read_versions(repository: Path, name: str) -> Versions | None:
    """Return a pipeline's versions, or None if it has only one."""
    path = repository / name / VERSIONS
    if not path.is_file():
        return None
    content = read_json(path)
    # A stored file may carry the spec's format number, which is higher than _VERSIONS_FORMAT.
    check_format(content, str(path))
    try:
        return TypeAdapter(Versions).validate_python(content)
    except ValidationError as error:
        raise InputError(f"{path} lacks 'live', 'earlier' or 'newest'. Restore it.") from error


def find_manifest(repository: Path, name: str | None) -> Manifest:
    """Return the manifest of a pipeline's live version, or of one version such as "yolo_v2".

    With no name, this chooses the only pipeline or, among several, the one with the default name.
    """
    names = pipeline_names(repository)
    if not names:
        raise InputError(
            f"{repository} holds no generated pipeline. Run `preproc-gen generate` first, "
            "or name the folder that it wrote."
        )
    if name:
        chosen = name
    elif len(names) == 1:
        chosen = names[0]
    else:
        chosen = Spec().name
    if chosen not in (*names, *manifest_names(repository)):
        problem = f"has no pipeline '{name}'" if name else "holds several pipelines"
        raise InputError(f"{repository} {problem}. Choose with --name. {suggest(chosen, names)}")
    if versions := read_versions(repository, chosen):
        chosen = versioned(chosen, versions.live)
    return read_manifest(repository / chosen / MANIFEST)


def stray_folders(repository: Path) -> list[str]:
    """Return the folders that are not models. Triton does not start if there is one."""
    if not repository.is_dir():
        return []
    strays = []
    for folder in sorted(filter(Path.is_dir, repository.iterdir())):
        # A folder that cannot be read, such as lost+found, is not a model either.
        is_readable = os.access(folder, os.R_OK | os.X_OK)
        if not is_readable or not any(child.name.isdecimal() for child in folder.iterdir()):
            strays.append(folder.name)
    return strays


def stray_advice(repository: Path, names: Sequence[str]) -> str:
    """Return the message for a repository in which these folders are not models."""
    return (
        f"{repository} holds {', '.join(names)}, which Triton would take for a model and fail to "
        "start on. Move that out, or keep the repository in a folder of its own below this one."
    )
