"""This module writes a pipeline into a repository, without losing anything of the user's."""

import errno
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from preproc_gen.build.engines.registry import engine_for
from preproc_gen.build.graph.contents import pipeline_files
from preproc_gen.build.graph.ensemble import KEEP_FILE_CONTENT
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
from preproc_gen.build.repository.pipeline_lock import finish_removals
from preproc_gen.build.repository.swap import swap_in, workspace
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
    with staged_change(repository) as (folder, staged):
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
    with staged_change(repository) as (folder, staged):
        record = read_versions(folder, spec.name)
        if not record and spec.name not in manifest_names(folder):
            # This is the first pipeline of that name, so it needs no version.
            return spec, _write(spec, pipeline_files(spec, network), folder, staged, force)
        live = find_manifest(folder, spec.name)
        removed = []
        if not record:
            record = _stage_as_first_version(live, folder, staged, force)
            # The manifest moves to the folder NAME_v1.
            removed.append(f"{spec.name}/{MANIFEST}")
        record = replace(record, newest=record.newest + 1)
        spec = spec.model_copy(update={"version": record.newest})
        # The version's folder is made now, so that a copy in a bucket has it before the deploy.
        write_files(
            staged,
            {
                f"{spec.name}/{VERSIONS}": record.as_bytes(),
                f"{spec.name}/{spec.version}/.keep": KEEP_FILE_CONTENT,
            },
        )
        notes = _write(spec, pipeline_files(spec, network), folder, staged, force, removed)
    return spec, notes


def _stage_as_first_version(live: Manifest, folder: Path, staged: Path, force: bool) -> Versions:
    """Stage the files that make an unversioned pipeline version 1, and return its versions."""
    first, files = versions.as_first_version(folder, live)
    _refuse_foreign_files(folder, set(files), owned=set())
    write_files(staged, files)
    record = Versions(live=1, earlier=[], newest=1)
    write_files(staged, versions.live_files(versions.live_configs(staged, first.spec), record))
    # The steps are kept as they are, so only edits to the ensembles could be lost.
    edited = [path for path in live.edited(folder) if path not in first.files]
    refuse_edited(edited, folder, force)
    return record


def refuse_edited(
    edited: Sequence[str], folder: Path, force: bool, action: str = "generating would replace"
) -> None:
    """Refuse to change files that the user has edited, unless `force` is set.

    `action` is the part of the message that says what would happen to the files.
    """
    if edited and not force:
        raise InputError(
            f"You have edited {', '.join(edited)} in {folder.name}, and {action} "
            "your edits. Nothing was changed. Keep a copy, then pass --force."
        )


@contextmanager
def staged_change(repository: Path) -> Iterator[tuple[Path, Path]]:
    """Lock the repository, and yield its real path and a folder to stage new files in.

    An OSError inside the block becomes an error that tells the user what to do.
    """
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
    old_manifests = [previous] if previous else []
    if journal.exists():
        old_manifests.append(read_manifest(journal))

    write_files(staged, contents)
    manifest = Manifest(spec, {name: str(sha256(staged / name)) for name in contents})
    notes = _check_replacement(previous, manifest, force)
    owned = {name for old_manifest in old_manifests for name in old_manifest.files}
    _refuse_foreign_files(folder, set(contents), owned)
    edited = _edited_files(folder, owned, [*old_manifests, manifest])
    specs = [spec, *(pipeline.spec for pipeline in pipelines.values())]
    shared = deployment.plan_files(folder, specs, staged, keep_cluster_edits=not force)
    edited += shared.edited
    refuse_edited(edited, folder, force)

    manifest_path = f"{spec.ensemble}/{MANIFEST}"
    if (record := read_versions(folder, spec.name)) and record.live == spec.version:
        write_files(staged, versions.live_files(versions.live_configs(staged, spec), record))
    write_files(staged, {**shared.contents, manifest_path: manifest.as_bytes()})
    # This run's journal lists the old files and the new ones, since a kill can leave both.
    old_files = old_manifests[-1].files if old_manifests else {}
    pending = Manifest(spec, old_files | manifest.files)
    removed = [*sorted(owned - set(contents)), *shared.removed, *also_removed]
    _log.debug("Writing %s; removing %s", sorted(contents), removed)
    swap_in(staged, folder, removed, (journal.name, pending.as_bytes()))

    notes += [*shared.notes, *_engine_warnings(spec)]
    scratch_folder = staged.parent
    strays = [name for name in stray_folders(folder) if name != scratch_folder.name]
    if strays:
        notes.append(WarningNote(stray_advice(folder, strays)))
    return notes


def _edited_files(folder: Path, names: set[str], manifests: Sequence[Manifest]) -> list[str]:
    """Return those of the named files whose content matches none of the manifests."""
    edited = []
    for name in sorted(names):
        generated_hashes = [manifest.files.get(name) for manifest in manifests]
        # A missing file has no hash, and nothing is lost by writing it.
        if sha256(folder / name) not in (None, *generated_hashes):
            edited.append(name)
    return edited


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


def _engine_warnings(spec: Spec) -> list[str]:
    """Return the engine's warnings about its step's config."""
    engine = engine_for(spec)
    config = engine.step(spec).config
    return [WarningNote(f"'{config.name}' {warning}.") for warning in engine.warnings(config)]


def _refuse_foreign_files(folder: Path, to_write: set[str], owned: set[str]) -> None:
    """Refuse to write over a file or a model that this pipeline did not generate."""

    def model_names(names: set[str]) -> set[str]:
        return {name.partition("/")[0] for name in names}

    new_models = model_names(to_write) - model_names(owned)
    taken = [name for name in new_models if (folder / name / "config.pbtxt").exists()]
    taken += [name for name in to_write - owned if os.path.lexists(folder / name)]
    if taken:
        raise InputError(
            f"{folder.name}/{min(taken)} exists and does not belong to this pipeline, so it will "
            "not be replaced. Choose another --name, or move it away."
        )


def write_files(staged: Path, contents: Mapping[str, Content]) -> None:
    """Write files into the staging folder, and flush them to the disk."""
    for name, content in contents.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        with (staged / name).open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content.chunks())
            file.flush()
            os.fsync(file.fileno())
