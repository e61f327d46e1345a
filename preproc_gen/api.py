"""`generate`, for the command and for Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from preproc_gen.errors import Caution, InputError, warn
from preproc_gen.graph.fusing import fusing_notes
from preproc_gen.repository.writing import write_next_version, write_pipeline
from preproc_gen.resolve.loading import file_layer, user_layer
from preproc_gen.resolve.resolution import Resolved, resolve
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
    fusing = fusing_notes(spec)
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
    written, notes = write(resolve([layer]), output, new_version, force)
    for note in notes:
        if isinstance(note, Caution):
            warn(note)
    return written.ensemble
