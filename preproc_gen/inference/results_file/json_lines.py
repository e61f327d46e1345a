"""This module reads and writes a results file that has one line of JSON for each record."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from preproc_gen.inference.records import Record
from preproc_gen.inference.results_file.entries import Entry, not_a_record

# Every line begins with these bytes, in the files of every release.
LINE_START = b'{"pipeline": "'


class JsonLines:
    """Converts between records and lines of JSON."""

    # Unlike a CSV table, this format has neither a header nor columns.
    header = b""
    columns = ()

    def encode(self, record: Record, stamp: str, checksum: str) -> bytes:
        """Return a record's line."""
        return record.as_json(pipeline=stamp, checksum=checksum).encode() + b"\n"

    def decode(self, data: bytes) -> dict[str, Any]:
        """Return the values in a record's line, by key."""
        return json.loads(data)

    def scan(self, file: BinaryIO, path: Path) -> Iterator[Entry]:
        """Yield the file's records, except a last one that an interruption cut off."""
        end = 0
        for line_number, line in enumerate(file, 1):
            start, end = end, end + len(line)
            if not line.strip():
                continue
            try:
                content = json.loads(line)
                entry = Entry(
                    source=str(content["video" if "video" in content else "image"]),
                    is_video="video" in content,
                    frame=content.get("frame"),
                    error=content.get("error"),
                    truncated=bool(content.get("truncated")),
                    stamp=str(content["pipeline"]),
                    checksum=content.get("checksum"),
                    start=start,
                    end=end,
                )
            except (ValueError, LookupError, TypeError):
                starts_like_a_record = LINE_START.startswith(line[: len(LINE_START)])
                is_cut_off = not line.endswith(b"\n")
                if starts_like_a_record and is_cut_off:
                    return
                raise not_a_record(path, line_number) from None
            yield entry
