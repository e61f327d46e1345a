"""This module does the work of `generate`, for the command and for the Python function."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from preproc_gen.build.graph.network_choices import choose_fusing, gpu_notes
from preproc_gen.build.repository.writing import write_next_version, write_pipeline
from preproc_gen.checks.compare.changes import changes_from_live_version
from preproc_gen.checks.training.origins import recover_processor
from preproc_gen.protocol.errors import InputError, WarningNote, warn
from preproc_gen.resolve.loading import file_layer, user_layer
from preproc_gen.resolve.resolution import Resolved
from preproc_gen.resolve.stages import resolve_pipeline
from preproc_gen.spec.model import Spec


def write(
    resolved: Resolved, output: Path, new_version: bool, force: bool
) -> tuple[Spec, list[str]]:
    """Write a resolved pipeline. Return the spec as it was written, and notes for the user."""
    if resolved.spec.version:
        raise InputError(
            f"The spec sets version = {resolved.spec.version}, but versions are numbered by "
            "--new-version. Remove that key."
        )
    spec, fusing_notes = choose_fusing(resolved.spec, resolved.network)
    notes = [*resolved.notes, *fusing_notes, *gpu_notes(spec, resolved.network)]
    if new_version:
        spec, writing_notes = write_next_version(spec, output, resolved.network, force)
        if spec.version:
            writing_notes += changes_from_live_version(output, spec)
    else:
        writing_notes = write_pipeline(spec, output, resolved.network, force)
    return spec, notes + writing_notes


def generate(
    spec: Mapping[str, object] | str | PathLike[str], output: Path, new_version: bool, force: bool
) -> str:
    """Do the work of `preproc_gen.generate`, which documents the arguments."""
    if isinstance(spec, Mapping):
        layer = user_layer(spec, "the spec")
    elif isinstance(spec, str | PathLike):
        layer = file_layer(Path(spec))
    else:
        raise InputError(
            f"spec must be a mapping or the path of a spec file, but it is a {type(spec).__name__}."
        )
    resolved = resolve_pipeline([layer], recover=recover_processor)
    written, notes = write(resolved, output, new_version, force)
    for note in notes:
        if isinstance(note, WarningNote):
            warn(note)
    return written.ensemble
