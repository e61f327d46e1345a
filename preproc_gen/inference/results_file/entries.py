"""This module describes the records that a results file already holds."""

from dataclasses import dataclass
from pathlib import Path

from preproc_gen.protocol.errors import InputError


@dataclass(frozen=True, slots=True)
class Entry:
    """Describes one stored record, without its result, so that a long job needs little memory."""

    source: str
    is_video: bool
    frame: int | None
    error: str | None
    truncated: bool
    # This identifies the pipeline and the options that produced the record. See stamps.py.
    stamp: str
    # The checksum of the photo or video. Earlier releases stored none.
    checksum: str | None
    # Where the record's bytes are in the file.
    start: int
    end: int


def not_a_record(path: Path, line_number: int) -> InputError:
    """Return the error for a line that `infer --output` did not write."""
    return InputError(
        f"Line {line_number} of {path} is not a result as `infer --output` writes it. Remove the "
        "line, or choose another file name."
    )
