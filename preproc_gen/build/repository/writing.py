"""This module writes a pipeline into a repository, without losing anything of the user's."""

import errno
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.graph.contents import KEEP, pipeline_files
from preproc_gen.build.repository import deployment, versions
from preproc_gen.build.repository.manifest import (
    MANIFEST,
    VERSIONS,
    Manifest,
    Versions,
    find_manifest,
    manifest_names,
    read_manifest,
    read_versions,
    sha256,
    stray_advice,
    stray_folders,
)
from preproc_gen.build.repository.swap import swap_in, workspace
from preproc_gen.build.repository.turns import finish_removals
from preproc_gen.build.step import Content
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.protocol.errors import InputError, SetupError, WarningNote
from preproc_gen.spec.files import real_path
from preproc_gen.spec.model import Spec

_log = logging.getLogger(__name__)


def write_pipeline(
    spec: Spec,
    repository: Path,
    network: NetworkFile | None = None,
    force: bool = False,
) -> list[str]:
    """Write or replace a pipeline, and return notes for the user."""
    contents = pipeline_files(spec, network)
    with changing(repository) as (folder, staged):
        if not spec.version and read_versions(folder, spec.name):
            raise InputError(
                f"'{spec.name}' has versions, which servers may be running. Add --new-version, or "
                "delete them all with `preproc-gen remove`."
            )
        return _write(spec, contents, folder, staged, force)


def write_next_version(
    spec: Spec, repository: Path, network: NetworkFile | None, force: bool
) -> tuple[Spec, list[str]]:
    """Write a new version beside the live one, which keeps the traffic.

    Returns the spec with its version number, and notes for the user.
    """
    with changing(repository) as (folder, staged):
        record, removed, edited = read_versions(folder, spec.name), [], []
        if not record and spec.name not in manifest_names(folder):
            return spec, _write(spec, pipeline_files(spec, network), folder, staged, force)
        live = find_manifest(folder, spec.name)
        if not record:
            first, files = versions.as_first_version(folder, live)
            edited = [path for path in live.edited(folder) if path not in first.files]
            _check_unowned(folder, set(files), set())
            stage(staged, files)
            record, removed = Versions(1, [], 1), [f"{spec.name}/{MANIFEST}"]
            stage(staged, versions.live_files(versions.live_configs(staged, first.spec), record))
        refuse_edited(edited, folder, force)
        record = replace(record, newest=record.newest + 1)
        spec = spec.model_copy(update={"version": record.newest})
        # The version's folder is made now, so that a copy in a bucket has it before the deploy.
        stage(
            staged,
            {
                f"{spec.name}/{VERSIONS}": record.as_bytes(),
                f"{spec.name}/{spec.version}/.keep": KEEP,
            },
        )
        notes = _write(spec, pipeline_files(spec, network), folder, staged, force, removed)
    return spec, notes


def refuse_edited(
    edited: Sequence[str], folder: Path, force: bool, doing: str = "generating would replace"
) -> None:
    """Refuse to change files that the user has edited, unless `force` is set."""
    if edited and not force:
        raise InputError(
            f"You have edited {', '.join(edited)} in {folder.name}, and {doing} "
            "that. Nothing was changed. Keep a copy, then pass --force."
        )


@contextmanager
def changing(repository: Path) -> Iterator[tuple[Path, Path]]:
    """Lock the repository, and yield its real path and a folder to stage new files in."""
    folder = real_path(repository)
    try:
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "it is a file")
        if folder.exists() and not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        folder.parent.mkdir(parents=True, exist_ok=True)
        with workspace(folder) as scratch:
            finish_removals(folder)
            yield folder, scratch / "staged"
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
    spec: Spec,
    contents: Mapping[str, Content],
    folder: Path,
    staged: Path,
    force: bool,
    also_removed: Sequence[str] = (),
) -> list[str]:
    """Stage a pipeline's files, check that nothing would be lost, and swap them in."""
    pipelines = {name: read_manifest(folder / name / MANIFEST) for name in manifest_names(folder)}
    previous = pipelines.pop(spec.ensemble, None)
    if previous and previous.spec.version != spec.version:
        raise InputError(
            f"'{spec.ensemble}' is the name of another pipeline or version. Choose another --name."
        )
    # A run that could not swap atomically, and was killed, leaves a journal. The files that it
    # lists belong to this pipeline too.
    journal = folder / f".{spec.ensemble}.pending.json"
    records = [previous] if previous else []
    records += [read_manifest(journal)] if journal.exists() else []

    stage(staged, contents)
    manifest = Manifest(spec, {name: str(sha256(staged / name)) for name in contents})
    replacement_notes = _check_replacement(previous, manifest, force)
    owned = {name for record in records for name in record.files}
    _check_unowned(folder, set(contents), owned)
    edited = []
    for name in sorted(owned):
        generated_hashes = [record.files.get(name) for record in (*records, manifest)]
        # A missing file has no hash, and nothing is lost by writing it.
        if sha256(folder / name) not in (None, *generated_hashes):
            edited.append(name)
    specs = [spec, *(other.spec for other in pipelines.values())]
    shared = deployment.plan_files(folder, specs, staged, keep_cluster_edits=not force)
    edited += shared.edited
    refuse_edited(edited, folder, force)

    manifest_path = f"{spec.ensemble}/{MANIFEST}"
    if (record := read_versions(folder, spec.name)) and record.live == spec.version:
        stage(staged, versions.live_files(versions.live_configs(staged, spec), record))
    stage(staged, {**shared.contents, manifest_path: manifest.as_bytes()})
    pending = Manifest(spec, {**(records[-1].files if records else {}), **manifest.files})
    removed = [*sorted(owned - set(contents)), *shared.removed, *also_removed]
    _log.debug("Writing %s; removing %s", sorted(contents), removed)
    swap_in(staged, folder, removed, (journal.name, pending.as_bytes()))
    strays = [name for name in stray_folders(folder) if name != staged.parent.name]
    notes = [WarningNote(stray_advice(folder, strays))] if strays else []
    return [*replacement_notes, *shared.notes, *_warnings(spec), *notes]


def _check_replacement(previous: Manifest | None, new: Manifest, force: bool) -> list[str]:
    """Refuse to replace another model only because both got the default name. Return notes."""
    if previous is None or previous.spec.model is None:
        return []
    if previous.original_weights == new.original_weights:
        return []
    name, previous_model = new.spec.name, previous.spec.model.path
    is_named = "name" in new.spec.model_fields_set
    if not is_named and not force:
        raise InputError(
            f"The repository already has a pipeline named '{name}', which serves another model "
            f"({previous_model}). Nothing was changed. To keep both, add --name with a new name. "
            f"To replace it, add --name {name} or --force. To roll it out safely, add "
            "--new-version."
        )
    return [f"Replaced the pipeline '{name}', which served another model ({previous_model})."]


def _warnings(spec: Spec) -> list[str]:
    """Return the engine's warnings about its step's config."""
    engine = engine_for(spec)
    config = engine.step(spec).config
    return [WarningNote(f"'{config.name}' {warning}.") for warning in engine.warnings(config)]


def _check_unowned(folder: Path, wanted: set[str], owned: set[str]) -> None:
    """Refuse to write over a file or a model that this pipeline did not generate."""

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


def stage(staged: Path, contents: Mapping[str, Content]) -> None:
    """Write files into the staging folder, and flush them to the disk."""
    for name, content in contents.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        with (staged / name).open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content.chunks())
            file.flush()
            os.fsync(file.fileno())
