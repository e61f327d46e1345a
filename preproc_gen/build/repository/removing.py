"""This module deletes a pipeline, or some of its versions, and leaves every other file alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from preproc_gen.build.repository import deployment
from preproc_gen.build.repository.manifest import (
    MANIFEST,
    VERSIONS,
    Manifest,
    Versions,
    all_manifests,
    pipeline_names,
    read_versions,
)
from preproc_gen.build.repository.pipeline_lock import (
    finish_removals,
    pipeline_lock,
    removal_journal,
)
from preproc_gen.build.repository.swap import apply_in_place, locked
from preproc_gen.build.repository.versions import is_live_copy
from preproc_gen.build.repository.writing import refuse_edited, staged_change, write_files
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.errors import InputError, WarningNote, suggest


def remove(repository: Path, name: str, numbers: Collection[int], force: bool) -> list[str]:
    """Delete the versions with these numbers. If `numbers` is empty, delete the whole pipeline.

    Returns messages for the user.
    """
    if not repository.is_dir():
        raise InputError(
            f"{repository} has no pipeline '{name}', because it is not a folder. Check the path."
        )
    with pipeline_lock(repository, name) as finished_removal:
        if finished_removal and _is_gone(repository, name, numbers):
            return [f"Finished an interrupted removal from '{name}'."]
        names = pipeline_names(repository)
        if name not in names:
            advice = suggest(name, names) if names else "It holds no generated pipeline."
            raise InputError(f"{repository} has no pipeline '{name}'. {advice}")
        removed, notes = remove_while_locked(repository, name, numbers, force)
    ensembles = ", ".join(f"'{manifest.spec.ensemble}'" for manifest in removed)
    return [*notes, f"Removed {ensembles}. A running server keeps it until it restarts."]


def remove_while_locked(
    repository: Path, name: str, numbers: Collection[int], force: bool
) -> tuple[Sequence[Manifest], list[str]]:
    """Do the work of `remove`, for a caller that already holds the pipeline's lock.

    Returns the manifests of the versions that were deleted, and notes for the user.
    """
    with staged_change(repository) as (folder, staged):
        manifests, versions = all_manifests(folder), read_versions(folder, name)
        removed = _manifests_to_remove(manifests, name, numbers, versions)
        edited = [
            path
            for manifest in removed
            for path in manifest.edited(folder)
            if (folder / path).exists()
        ]
        refuse_edited(edited, folder, force, "removing would delete")

        # Files such as docker-compose.yml describe all pipelines, so they are written again.
        remaining = [manifest.spec for manifest in manifests if manifest not in removed]
        shared = deployment.plan_files(folder, deployment.in_container_order(folder, remaining))
        to_write = {
            path: data for path, data in shared.contents.items() if path not in shared.edited
        }
        if versions and numbers:
            earlier = [number for number in versions.earlier if number not in numbers]
            to_write[f"{name}/{VERSIONS}"] = replace(versions, earlier=earlier).as_bytes()
        to_delete = _paths_to_delete(folder, name, removed, is_whole_pipeline=not numbers)
        to_delete += [path for path in shared.removed if path not in shared.edited]
        # The journal is written last, and nothing is deleted before it exists.
        to_write |= removal_journal(name, to_delete)
        write_files(staged, to_write)
        apply_in_place(staged, folder, list(to_write), removed=[])
    with locked(folder):
        finish_removals(folder)

    notes = [f"Kept {path}, which you have edited." for path in shared.edited]
    for model in sorted({model for manifest in removed for model in manifest.models}):
        if (folder / model).exists():
            notes.append(
                WarningNote(
                    f"{model}/ still holds files that were not generated. Move them away and "
                    "delete that folder, because Triton cannot start while it is there."
                )
            )
    return removed, notes


def _is_gone(repository: Path, name: str, numbers: Collection[int]) -> bool:
    """Return whether these versions are gone, or the whole pipeline if `numbers` is empty."""
    if not numbers:
        return name not in pipeline_names(repository)
    specs = [manifest.spec for manifest in all_manifests(repository)]
    return not any(spec.name == name and spec.version in numbers for spec in specs)


def _manifests_to_remove(
    manifests: Sequence[Manifest], name: str, numbers: Collection[int], versions: Versions | None
) -> list[Manifest]:
    """Return the chosen versions, and refuse one that does not exist or is live."""
    by_number = {
        manifest.spec.version or 1: manifest for manifest in manifests if manifest.spec.name == name
    }
    if unknown := sorted(set(numbers) - set(by_number)):
        raise InputError(
            f"'{name}' has no version {unknown[0]}. It has {', '.join(map(str, by_number))}. "
            "Choose one of those with --version."
        )
    live = versions.live if versions else 1
    if live in numbers:
        raise InputError(
            f"Version {live} of '{name}' is live, so it cannot be removed. Deploy another version "
            "first. To remove the whole pipeline, leave out --version."
        )
    return [manifest for number, manifest in by_number.items() if number in numbers or not numbers]


def _paths_to_delete(
    folder: Path, name: str, removed: Sequence[Manifest], is_whole_pipeline: bool
) -> list[str]:
    """Return the files of these versions, in the order in which to delete them."""
    has_versions = read_versions(folder, name) is not None
    paths = []
    # The names that clients call hold a copy of the live version's config. See versions.py.
    for public_name in (name, tensors.base64_ensemble(name)):
        if has_versions and is_live_copy(folder / public_name):
            if is_whole_pipeline:
                paths.append(f"{public_name}/{configs.CONFIG}")
            paths += [f"{public_name}/{manifest.spec.version}/.keep" for manifest in removed]
    for manifest in removed:
        paths += [*manifest.files, f"{manifest.spec.ensemble}/{MANIFEST}"]
    if has_versions and is_whole_pipeline:
        paths.append(f"{name}/{VERSIONS}")
    return paths
