"""The record of a pipeline: its resolved spec, and the files that it owns."""

import hashlib
import json
import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from preproc_gen import __version__
from preproc_gen.engines.engine import Reader
from preproc_gen.engines.registry import engine_for
from preproc_gen.errors import InputError, suggest
from preproc_gen.files import read_bytes, read_json
from preproc_gen.spec.model import Spec
from preproc_gen.spec.stored import check_format, stored_spec
from preproc_gen.tensors import SPEC_FORMAT, preprocess_model

MANIFEST = "manifest.json"
_TOOL = "preproc-gen"


@dataclass(frozen=True)
class Manifest:
    spec: Spec
    # SHA-256 by path in the repository.
    files: dict[str, str]

    def as_bytes(self) -> bytes:
        content = {
            "format": SPEC_FORMAT,
            "generator": _TOOL,
            "versions": {_TOOL: __version__, **engine_for(self.spec).versions(self.spec)},
            "spec": self.spec.model_dump(mode="json"),
            "files": dict(sorted(self.files.items())),
        }
        return json.dumps(content, indent=2).encode() + b"\n"

    @property
    def models(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.files})

    def edited(self, repository: Path) -> list[str]:
        """The owned files that differ from what was written, or are gone."""
        return [name for name, digest in self.files.items() if sha256(repository / name) != digest]


def preprocessing_files(repository: Path, spec: Spec) -> Reader:
    return lambda path: read_bytes(repository / preprocess_model(spec.stem) / path)


def known_faults(spec: Spec, repository: Path | None) -> list[str]:
    """What an earlier release got wrong in this pipeline, each with the cure."""
    read = preprocessing_files(repository, spec) if repository else None
    command = f"preproc-gen regenerate {shlex.quote(str(repository)) if repository else 'DIR'}"
    return [
        f"'{spec.name}' must be regenerated: {fault}. Run `{command}`, and restart the server."
        for fault in engine_for(spec).known_faults(spec, read)
    ]


def sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def read_manifest(path: Path) -> Manifest:
    content = read_json(path)
    check_format(content, str(path))
    spec, files = content.get("spec"), content.get("files")
    if not isinstance(spec, dict) or not isinstance(files, dict):
        raise InputError(f"{path} is not a whole manifest. Restore it, or delete the pipeline.")
    for name in map(PurePosixPath, files):
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{path} lists {name}, outside the repository. Remove that entry.")
    return Manifest(stored_spec(spec, str(path)), files)


def manifest_names(repository: Path) -> list[str]:
    """The user's own models may have a file of the same name, so look inside."""
    return sorted(
        path.parent.name
        for path in repository.glob(f"*/{MANIFEST}")
        if _TOOL.encode() in path.read_bytes()
    )


def find_manifest(repository: Path, name: str | None) -> Manifest:
    """The named pipeline; otherwise the only one, or the one with the default name."""
    names = pipeline_names(repository)
    if not names:
        raise InputError(
            f"{repository} holds no generated pipeline. Run `preproc-gen generate` first, "
            "or name the folder that it wrote."
        )
    chosen = name or (names[0] if len(names) == 1 else Spec().name)
    if chosen not in names:
        problem = f"has no pipeline '{name}'" if name else "holds several pipelines"
        raise InputError(f"{repository} {problem}. Choose with --name. {suggest(chosen, names)}")
    return read_manifest(repository / chosen / MANIFEST)


pipeline_names = manifest_names
