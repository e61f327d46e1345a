"""Deleting a pipeline, or some of its versions, and nothing else."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from preproc_gen.build.repository import deployment
from preproc_gen.build.repository.manifest import (
    MANIFEST,
    VERSIONS,
    Manifest,
    all_manifests,
    pipeline_names,
    read_versions,
)
from preproc_gen.build.repository.swap import apply_in_place, locked
from preproc_gen.build.repository.turns import finish_removals, removal_journal, turn
from preproc_gen.build.repository.versions import is_live_copy
from preproc_gen.build.repository.writing import changing, refuse_edited, stage
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.errors import InputError, WarningNote, suggest


def remove(repository: Path, name: str, numbers: Collection[int], force: bool) -> list[str]:
    """Every version, unless some are named. Returns what to tell the user."""
    if not repository.is_dir():
        raise InputError(f"{repository} has no pipeline '{name}'. It is not a folder.")
    with turn(repository, name) as was_interrupted:
        names = pipeline_names(repository)
        left = {each.spec.version for each in all_manifests(repository) if each.spec.name == name}
        if was_interrupted and (not left & {*numbers} if numbers else name not in names):
            return [f"Finished the removal from '{name}' that was cut off."]
        if name not in names:
            advice = suggest(name, names) if names else "It holds none."
            raise InputError(f"{repository} has no pipeline '{name}'. {advice}")
        gone, notes = remove_in_turn(repository, name, numbers, force)
    ensembles = ", ".join(f"'{each.spec.ensemble}'" for each in gone)
    return [*notes, f"Removed {ensembles}. A running server keeps it until it restarts."]


def remove_in_turn(
    repository: Path, name: str, numbers: Collection[int], force: bool
) -> tuple[Sequence[Manifest], list[str]]:
    """Returns what went, and notes."""
    with changing(repository) as (folder, staged):
        everything, record = all_manifests(folder), read_versions(folder, name)
        own = {each.spec.version or 1: each for each in everything if each.spec.name == name}
        if unknown := sorted(set(numbers) - set(own)):
            raise InputError(
                f"'{name}' has no version {unknown[0]}. It has {', '.join(map(str, own))}."
            )
        if (record.live if record else 1) in numbers:
            raise InputError(
                f"That version of '{name}' is live. Deploy another first or, to remove the whole "
                "pipeline, leave out --version."
            )
        going = [each for number, each in own.items() if number in numbers or not numbers]
        staying = [each.spec for each in everything if each not in going]
        shared = deployment.plan_files(folder, deployment.in_container_order(folder, staying))
        edited = [
            path for each in going for path in each.edited(folder) if (folder / path).exists()
        ]
        refuse_edited(edited, folder, force, "removing would delete")

        aliases = [name, tensors.base64_ensemble(name)] if record else []
        aliases = [each for each in aliases if is_live_copy(folder / each)]
        paths = [f"{each}/{configs.CONFIG}" for each in aliases if not numbers]
        paths += [f"{alias}/{each.spec.version}/.keep" for alias in aliases for each in going]
        paths += [path for each in going for path in each.files]
        paths += [f"{each.spec.ensemble}/{MANIFEST}" for each in going]
        paths += [f"{name}/{VERSIONS}"] if record and not numbers else []
        contents = {
            path: data for path, data in shared.contents.items() if path not in shared.edited
        }
        if record and numbers:
            earlier = [number for number in record.earlier if number not in numbers]
            contents[f"{name}/{VERSIONS}"] = replace(record, earlier=earlier).as_bytes()
        paths += [path for path in shared.removed if path not in shared.edited]
        contents |= removal_journal(name, paths)
        stage(staged, contents)
        apply_in_place(staged, folder, list(contents), [])
    with locked(folder):
        finish_removals(folder)
    models = {model for each in going for model in each.models}
    left = sorted(model for model in models if (folder / model).exists())
    notes = [f"Kept {path}, which you have edited." for path in shared.edited]
    notes += [
        WarningNote(
            f"{model}/ still holds files that were not generated. Triton will not "
            "start until it is gone."
        )
        for model in left
    ]
    return going, notes
