"""This module reads and writes a results file as a CSV table.

A record takes one row for each of its boxes, classes or lines of text, and at least one row. The
column `count` holds the number of these items. It shows whether a record is complete.
"""

import codecs
import copy
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from preproc_gen.inference.formats import ResultFormat
from preproc_gen.inference.records import Record, printable
from preproc_gen.inference.results_file import spreadsheet
from preproc_gen.inference.results_file.entries import Entry, not_a_record
from preproc_gen.protocol.errors import InputError

_PHOTO_COLUMNS = ("image",)
_VIDEO_COLUMNS = ("video", "frame", "timestamp")
_LAST_COLUMNS = ("count", "error", "checksum", "pipeline")
# The values of a record that every one of its rows repeats.
_REPEATED_FIELDS = ("width", "height", "truncated")
# A cell with a network's raw output is far longer than the csv module accepts by default.
_MAX_CELL_LENGTH = 2**31 - 1
# The last cell of every row is the pipeline's stamp, in the form that stamps.py gives it.
_ENDS_WITH_STAMP = re.compile(rb"@[0-9a-f]{12}\.[0-9a-f]{6}\r?$")


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        # The csv module cannot write a NUL character before Python 3.11.
        return spreadsheet.escape(printable(value).replace("\0", "\\x00"))
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _encode_rows(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _decode_rows(data: bytes) -> list[list[str]]:
    csv.field_size_limit(_MAX_CELL_LENGTH)
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def _is_blank(cells: Iterable[str]) -> bool:
    return not any(map(str.strip, cells))


def _have_same_origin(first_row: dict[str, str], second_row: dict[str, str]) -> bool:
    """Return whether two rows belong to the same photo or video frame."""
    return all(first_row.get(key) == second_row.get(key) for key in ("image", "video", "frame"))


def _raw_rows(file: BinaryIO) -> Iterator[tuple[int, bytes, bool]]:
    """Yield each row's line number, its bytes, and whether it is complete."""
    lines: list[bytes] = []
    quotes, first_line = 0, 1
    for line in file:
        lines.append(line)
        quotes += line.count(b'"')
        # After an odd number of quotes, the line break is inside a cell.
        if quotes % 2 == 0 and line.endswith(b"\n"):
            yield first_line, b"".join(lines), True
            first_line, lines = first_line + len(lines), []
    if lines:
        # An editor may drop the last line break. The row is still whole if its last cell is.
        is_complete = quotes % 2 == 0 and bool(_ENDS_WITH_STAMP.search(lines[-1]))
        yield first_line, b"".join(lines), is_complete


class CsvTable:
    """Converts between records and rows of CSV."""

    def __init__(self, result_format: ResultFormat, has_photos: bool, has_videos: bool) -> None:
        self._format = result_format
        self._initial_columns = [
            *(_PHOTO_COLUMNS if has_photos else ()),
            *(_VIDEO_COLUMNS if has_videos else ()),
            *result_format.columns,
            *_LAST_COLUMNS,
        ]
        self.columns = list(self._initial_columns)

    def copy(self) -> "CsvTable":
        """Return a table with the same columns, which can gain columns of its own."""
        table = copy.copy(self)
        table.columns = list(self.columns)
        return table

    @property
    def header(self) -> bytes:
        """Return the first row. Without its byte order mark, Excel would not read UTF-8."""
        return codecs.BOM_UTF8 + _encode_rows([list(map(spreadsheet.escape, self.columns))])

    def encode(self, record: Record, stamp: str, checksum: str) -> bytes:
        """Return a record's rows. This adds any columns that they need, which changes `header`."""
        shared = {**record.origin, "error": record.error, "checksum": checksum, "pipeline": stamp}
        items = []
        if record.error is None:
            items = self._format.table_rows(record.fields)
            shared |= {key: record.fields[key] for key in _REPEATED_FIELDS if key in record.fields}
            shared["count"] = len(items)
        rows = [shared | item for item in items] if items else [shared]
        self._add_missing_columns(rows)
        return _encode_rows([_cell(row.get(column)) for column in self.columns] for row in rows)

    def _add_missing_columns(self, rows: Iterable[dict[str, Any]]) -> None:
        """Insert the columns that these rows have and the table lacks, before _LAST_COLUMNS."""
        known_columns = set(self.columns)
        for row in rows:
            for column in row:
                if column not in known_columns:
                    known_columns.add(column)
                    self.columns.insert(len(self.columns) - len(_LAST_COLUMNS), column)

    def decode(self, data: bytes) -> dict[str, Any]:
        """Return the values in a record's rows, as a list for each column."""
        values: dict[str, list[Any]] = {}
        for row in filter(None, _decode_rows(data)):
            for column, cell in zip(self.columns, row, strict=False):
                value = cell
                with suppress(ValueError):
                    value = json.loads(cell)
                if cell:
                    values.setdefault(column, []).append(value)
        return values

    def copy_with_new_columns(self, source: BinaryIO, target: BinaryIO) -> None:
        """Copy a table under the current header, with empty cells in the columns that it lacks."""
        rows = (_decode_rows(data)[0] for _, data, _ in _raw_rows(source))
        old_columns = list(map(spreadsheet.unescape, next(rows)))
        target.write(self.header)
        for row in rows:
            if _is_blank(row):
                continue
            cells = dict(zip(old_columns, row, strict=True))
            target.write(_encode_rows([[cells.get(column, "") for column in self.columns]]))

    def scan(self, file: BinaryIO, path: Path) -> Iterator[Entry]:
        """Adopt the file's columns, and yield its records, except a last one that is cut off."""
        # These are the byte range and the rows of the record that is being read.
        start = end = 0
        rows: list[dict[str, str]] = []
        for line_number, data, is_complete in _raw_rows(file):
            end += len(data)
            try:
                if not is_complete:
                    self._check_cut_row(data, is_header=line_number == 1)
                    return
                if line_number == 1:
                    self._adopt_header(data)
                    start = end
                    continue
                (cells,) = _decode_rows(data)
                if _is_blank(cells):
                    continue
                rows.append(dict(zip(self.columns, map(spreadsheet.unescape, cells), strict=True)))
                if not _have_same_origin(rows[0], rows[-1]):
                    raise ValueError("The previous record lacks some of its rows.")
                if len(rows) >= int(rows[0]["count"] or 0):
                    yield _entry_from_row(rows[0], start, end)
                    start, rows = end, []
            except (ValueError, LookupError, csv.Error):
                raise _damaged_table_error(path, line_number) from None

    def _adopt_header(self, data: bytes) -> None:
        (cells,) = _decode_rows(data)
        columns = list(map(spreadsheet.unescape, cells))
        if tuple(columns[-len(_LAST_COLUMNS) :]) != _LAST_COLUMNS:
            raise ValueError("This is the header of another table.")
        self.columns = columns

    def _check_cut_row(self, data: bytes, is_header: bool) -> None:
        """Raise ValueError unless these last bytes can be a row that an interruption cut off."""
        if is_header:
            leading_columns = self._initial_columns[: -len(_LAST_COLUMNS)]
            expected_start = codecs.BOM_UTF8 + ",".join(leading_columns).encode()
            starts_as_expected = expected_start.startswith(data[: len(expected_start)])
            # A whole table whose lines end in a bare carriage return also looks like one row.
            has_several_lines = b"\r" in data[:-1]
            if not starts_as_expected or has_several_lines:
                raise ValueError("This is not the start of the header.")
        elif data.count(b",sha256:") > 1:
            # One row has only one checksum.
            raise ValueError("A stray quote has joined several rows.")


def _damaged_table_error(path: Path, line_number: int) -> InputError:
    if line_number > 1:
        return not_a_record(path, line_number)
    return InputError(
        f"{path} is not a results table that can be continued. Its first line must be a header "
        f"with commas that ends in {','.join(_LAST_COLUMNS)}. If a spreadsheet saved it with other "
        "columns, separators or line ends, undo that, or choose another file name."
    )


def _entry_from_row(row: dict[str, str], start: int, end: int) -> Entry:
    return Entry(
        source=row.get("video") or row["image"],
        is_video=bool(row.get("video")),
        frame=int(row["frame"]) if row.get("frame") else None,
        error=row["error"] or None,
        truncated=row.get("truncated", "").lower() == "true",
        stamp=row["pipeline"],
        checksum=row["checksum"],
        start=start,
        end=end,
    )
