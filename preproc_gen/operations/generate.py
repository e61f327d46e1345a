"""`generate`, for the command and for Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from preproc_gen.build.graph.fusing import fusing_notes
from preproc_gen.build.repository.writing import write_next_version, write_pipeline
from preproc_gen.protocol.errors import InputError, WarningNote, warn
from preproc_gen.resolve.loading import file_layer, user_layer
from preproc_gen.resolve.resolution import Resolved
from preproc_gen.resolve.stages import resolve_pipeline
from preproc_gen.spec.model import Spec


def write(
    resolved: Resolved, output: Path, new_version: bool, force: bool
) -> tuple[Spec, list[str]]:
    """The spec as it was written, and notes."""
    spec = resolved.spec
    if spec.version:
        raise InputError(
            f"version = {spec.version}: remove it. --new-version numbers the versions."
        )
    # Only one network alone is known to gain by it.
    wanted = [
        each for each in spec.stages if not spec.is_staged or (each.model and each.model.fuse)
    ]
    fusing = [note for stage in wanted for note in fusing_notes(stage)]
    if new_version:
        spec, notes = write_next_version(spec, output, resolved.network, force)
    else:
        notes = write_pipeline(spec, output, resolved.network, force)
    return spec, [*resolved.notes, *fusing, *notes]


def generate(
    spec: Mapping[str, object] | str | PathLike[str], output: Path, new_version: bool, force: bool
) -> str:
    if isinstance(spec, Mapping):
        layer = user_layer(spec, "the spec")
    elif isinstance(spec, str | PathLike):
        layer = file_layer(Path(spec))
    else:
        raise InputError(f"spec is a {type(spec).__name__}. Give a mapping, or a spec file's path.")
    written, notes = write(resolve_pipeline([layer]), output, new_version, force)
    for note in notes:
        if isinstance(note, WarningNote):
            warn(note)
    return written.ensemble
