"""Detections as a COCO results file."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.coco_format import coco_entries
from preproc_gen.client import Detections
from preproc_gen.inference.output.whole_file import finish, side_path
from preproc_gen.protocol.errors import listing, warn


@dataclass(frozen=True)
class CocoIds:
    images: Mapping[Path, Any]
    # By the model's class number. Without them, that number is the id.
    categories: Mapping[int, Any] | None


class CocoResults:
    """Streams to a side file, so that memory does not grow with the number of photos."""

    def __init__(self, path: Path, ids: CocoIds) -> None:
        self._path, self._ids = path, ids
        self._left_out: Counter[str] = Counter()

    def __enter__(self) -> "CocoResults":
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file, self._photos = side_path(self._path).open("w"), 0
        self._file.write("[")
        self._separator = "\n"
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._file:
            self._file.write("\n]\n")
        finish(self._path, self._photos, error_type)
        if self._left_out:
            warn(
                f"{self._path} leaves out {self._left_out.total()} detections of classes that have "
                f"no category: {listing(sorted(self._left_out))}. If one has another name in the "
                "annotations, give --class-map."
            )

    def add(self, file: Path, found: Detections) -> None:
        categories, entries = self._ids.categories, []
        for entry, label in zip(coco_entries(found), found.labels, strict=True):
            number = entry["category_id"]
            if categories is not None and number not in categories:
                self._left_out[label] += 1
                continue
            named = {
                "image_id": self._ids.images[file],
                "category_id": categories[number] if categories else number,
            }
            entries.append(json.dumps(entry | named))
        # In one piece, so that an interruption leaves no half of a photo.
        if entries:
            text, self._separator = self._separator + ",\n".join(entries), ",\n"
            self._file.write(text)
        self._photos += 1
