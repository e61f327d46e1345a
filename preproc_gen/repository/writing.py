"""Writing a pipeline into a repository without losing anything of the user's."""

import errno
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from preproc_gen import tensors
from preproc_gen.engines.registry import engine_for
from preproc_gen.errors import InputError, SetupError
from preproc_gen.files import real_path
from preproc_gen.network import NetworkFile
from preproc_gen.pipeline.contents import pipeline_files
from preproc_gen.pipeline.step import Content
from preproc_gen.repository import deployment
from preproc_gen.repository.manifest import (
    MANIFEST,
    Manifest,
    pipeline_names,
    read_manifest,
    sha256,
)
from preproc_gen.repository.swap import swap_in, workspace
from preproc_gen.spec.model import Spec

_log = logging.getLogger(__name__)


def write_pipeline(
    spec: Spec, repository: Path, network: NetworkFile | None = None, force: bool = False
) -> list[str]:
    """Returns notes for the user."""
    contents = pipeline_files(spec, network)
    folder = real_path(repository)
    try:
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "it is a file")
        if folder.exists() and not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        folder.parent.mkdir(parents=True, exist_ok=True)
        with workspace(folder) as scratch:
            return _write(spec, contents, folder, scratch / "staged", force)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise SetupError(
                f"Cannot write {repository}: {error.strerror}. Nothing was lost. "
                "Free some disk space and run again."
            ) from error
        raise InputError(
            f"Cannot write to {repository}: {error.strerror}. "
            "Choose a folder that you can write to with -o."
        ) from error


def _write(
    spec: Spec, contents: Mapping[str, Content], folder: Path, staged: Path, force: bool
) -> list[str]:
    pipelines = {name: read_manifest(folder / name / MANIFEST) for name in pipeline_names(folder)}
    previous = pipelines.pop(spec.name, None)
    # Only a run that could not swap, and was killed, leaves this: its files are ours as well.
    journal = folder / f".{spec.name}.pending.json"
    records = [previous] if previous else []
    records += [read_manifest(journal)] if journal.exists() else []

    _stage(staged, contents)
    manifest = Manifest(spec, {name: str(sha256(staged / name)) for name in contents})
    owned = {name for record in records for name in record.files}
    _check_unowned(folder, set(contents), owned)
    edited = [
        name
        for name in sorted(owned)
        if sha256(folder / name)
        not in (None, *(record.files.get(name) for record in (*records, manifest)))
    ]
    shared = deployment.plan_files(folder, spec, [other.spec for other in pipelines.values()])
    edited += shared.edited
    if edited and not force:
        raise InputError(
            f"You have edited {', '.join(edited)} in {folder.name}, and generating would replace "
            "that. Nothing was changed. Keep a copy, then pass --force."
        )
    manifest_path = f"{spec.name}/{MANIFEST}"
    _stage(staged, {**shared.contents, manifest_path: manifest.as_bytes()})
    pending = Manifest(spec, {**(records[-1].files if records else {}), **manifest.files})
    removed = [*sorted(owned - set(contents)), *shared.removed]
    _log.debug("Writing %s; removing %s", sorted(contents), removed)
    swap_in(staged, folder, removed, (journal.name, pending.as_bytes()))
    return [*_replacement(previous, manifest), *shared.notes, *_warnings(spec)]


def _replacement(previous: Manifest | None, new: Manifest) -> list[str]:
    if previous is None or previous.spec.model is None:
        return []
    weights = f"{tensors.network_model(new.spec.stem)}/1/"
    old, now = (
        {name: digest for name, digest in each.files.items() if name.startswith(weights)}
        for each in (previous, new)
    )
    if old == now:
        return []
    instead = f"now serves {new.spec.model.path}" if new.spec.model else "now has no model"
    return [
        f"Warning: replaced the pipeline '{new.spec.name}', which served another model "
        f"({previous.spec.model.path}) and {instead}. To keep both, give each its own --name."
    ]


def _warnings(spec: Spec) -> list[str]:
    engine = engine_for(spec)
    config = engine.config(spec)
    return [f"Warning: '{config.name}' {warning}." for warning in engine.warnings(config)]


def _check_unowned(folder: Path, wanted: set[str], owned: set[str]) -> None:
    def models(names: set[str]) -> set[str]:
        return {name.partition("/")[0] for name in names}

    taken = [
        name for name in models(wanted) - models(owned) if (folder / name / "config.pbtxt").exists()
    ]
    taken += [name for name in wanted - owned if os.path.lexists(folder / name)]
    if taken:
        raise InputError(
            f"{folder.name}/{min(taken)} exists and does not belong to this pipeline, so it will "
            "not be replaced. Choose another --name, or move it away."
        )


def _stage(staged: Path, contents: Mapping[str, Content]) -> None:
    for name, content in contents.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        with (staged / name).open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content.chunks())
            file.flush()
            os.fsync(file.fileno())
