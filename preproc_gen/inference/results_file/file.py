"""This module appends records to the file of `infer --output`, and reads back what it holds."""

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, BinaryIO

from preproc_gen.inference.output.safe_files import open_locked, replacing
from preproc_gen.inference.records import Record
from preproc_gen.inference.results_file.csv_table import CsvTable
from preproc_gen.inference.results_file.entries import Entry
from preproc_gen.inference.results_file.json_lines import LINE_START, JsonLines
from preproc_gen.inference.results_file.stamps import is_same_pipeline
from preproc_gen.protocol.errors import InputError, warn
from preproc_gen.spec.files import real_path

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def is_csv(path: Path, resume: bool) -> bool:
    """Return whether to write CSV rather than JSON lines, and refuse any other extension."""
    suffix = path.suffix.lower()
    if suffix in _JSON_LINES_SUFFIXES:
        return False
    if resume and path.is_file():
        with path.open("rb") as file:
            holds_json_lines = file.read(len(LINE_START)) == LINE_START
        if holds_json_lines:
            warn(
                f"{path} holds JSON lines, so it is continued in that format. Rename it to "
                f"{path.with_suffix('.jsonl').name}."
            )
            return False
    if suffix != ".csv":
        raise InputError(
            f"--output writes JSON lines or CSV, but the name {path} ends in neither .jsonl nor "
            ".csv. Use one of these extensions."
        )
    return True


class ResultsFile:
    """Holds a locked results file, in which every record comes from the same pipeline.

    Entering it reads the existing records into `entries`, and changes nothing. Call
    `start_writing` before `add`.
    """

    def __init__(
        self, path: Path, encoding: JsonLines | CsvTable, stamp: str, resume: bool
    ) -> None:
        self.path, self.stamp = path, stamp
        self.entries: list[Entry] = []
        self._encoding, self._resume = encoding, resume

    def __enter__(self) -> "ResultsFile":
        self._file = open_locked(self.path)
        try:
            self._read_entries()
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _read_entries(self) -> None:
        status = os.fstat(self._file.fileno())
        self.last_written_ns = status.st_mtime_ns
        if status.st_size and not self._resume:
            raise InputError(
                f"{self.path} already exists. Add --resume to continue it, or choose another name."
            )
        self._file.seek(0)
        for entry in self._encoding.scan(self._file, self.path):
            if not is_same_pipeline(entry.stamp, self.stamp):
                raise InputError(
                    f"{self.path} was written by another pipeline or with other options: its stamp "
                    f"is {entry.stamp}, and this run's is {self.stamp}. Restore the network, the "
                    "settings and the flags of the first run, or choose another name."
                )
            self.entries.append(entry)

    def stored_values(self, entry: Entry) -> dict[str, Any]:
        """Return the values of a stored record, by key or column."""
        self._file.seek(entry.start)
        return self._encoding.decode(self._file.read(entry.end - entry.start))

    def values_if_stored(self, record: Record) -> dict[str, Any]:
        """Return what `stored_values` would give for a record, without adding it to the file."""
        encoding = self._encoding
        if isinstance(encoding, CsvTable):
            # Encoding may add columns, which must not happen to the file's own table.
            encoding = encoding.copy()
        return encoding.decode(encoding.encode(record, self.stamp, ""))

    def start_writing(self, outdated: Collection[Entry]) -> None:
        """Prepare the file for `add`.

        This removes the outdated records, and a last record that an interruption cut off.
        """
        kept = [entry for entry in self.entries if entry not in outdated]

        def copy_kept(source: BinaryIO, target: BinaryIO) -> None:
            if kept:
                target.write(self._encoding.header)
            for entry in kept:
                source.seek(entry.start)
                target.write(source.read(entry.end - entry.start))

        if outdated:
            self._rewrite(copy_kept)
        else:
            self._file.truncate(kept[-1].end if kept else 0)
        self._is_empty = not kept
        if kept:
            # An editor may have dropped the last line break.
            self._file.seek(-1, os.SEEK_END)
            if self._file.read(1) != b"\n":
                self._file.write(b"\n")
        self._file.flush()

    def add(self, record: Record, checksum: str) -> None:
        """Append a record, with the checksum of its photo or video."""
        encoding = self._encoding
        column_count = len(encoding.columns)
        data = encoding.encode(record, self.stamp, checksum)
        if self._is_empty:
            data = encoding.header + data
        elif isinstance(encoding, CsvTable) and len(encoding.columns) > column_count:
            # Some columns, such as those of an embedding, are known only from a first result.
            self._rewrite(encoding.copy_with_new_columns)
        self._file.write(data)
        self._file.flush()
        self._is_empty = False

    def _rewrite(self, copy: Callable[[BinaryIO, BinaryIO], None]) -> None:
        """Replace the file, in one step, by what `copy` writes. The lock is held throughout."""
        old_file = self._file
        with replacing(real_path(self.path)) as temporary:
            self._file = open_locked(temporary)
            shutil.copymode(self.path, temporary)
            old_file.seek(0)
            copy(old_file, self._file)
            self._file.flush()
            os.fsync(self._file.fileno())
        old_file.close()
