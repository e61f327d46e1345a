"""This module writes detections as a COCO results file."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.coco_format import coco_entries
from preproc_gen.client import Detections
from preproc_gen.inference.output.safe_files import PartialFile
from preproc_gen.protocol.errors import listing, warn


@dataclass(frozen=True)
class CocoIds:
    """Holds the ids that a COCO results file uses for photos and classes."""

    images: Mapping[Path, Any]
    # The category id for each of the model's class numbers. If None, the class number is the id.
    categories: Mapping[int, Any] | None


class CocoResults:
    """Writes each photo's detections as they arrive, so that memory does not grow."""

    def __init__(self, path: Path, ids: CocoIds) -> None:
        self._path, self._ids = path, ids
        self._photo_count = 0
        self._separator = "\n"
        # The number of detections that have no category, by class name.
        self._omitted: Counter[str] = Counter()

    def __enter__(self) -> "CocoResults":
        self._output = PartialFile(self._path)
        self._output.file.write(b"[")
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._output.file.write(b"\n]\n")
        self._output.finish(self._photo_count, error_type)
        if self._omitted:
            warn(
                f"{self._path} leaves out {self._omitted.total()} detections of classes that have "
                f"no category: {listing(sorted(self._omitted))}. If one has another name in the "
                "annotations, give --class-map."
            )

    def add(self, photo: Path, detections: Detections) -> None:
        """Append one photo's detections."""
        categories = self._ids.categories
        lines = []
        for entry, label in zip(coco_entries(detections), detections.labels, strict=True):
            if categories is not None:
                if entry["category_id"] not in categories:
                    self._omitted[label] += 1
                    continue
                entry["category_id"] = categories[entry["category_id"]]
            entry["image_id"] = self._ids.images[photo]
            lines.append(json.dumps(entry))
        if lines:
            # One write for the whole photo, so that an interruption cannot leave half of it.
            text = self._separator + ",\n".join(lines)
            self._separator = ",\n"
            self._output.file.write(text.encode())
        self._photo_count += 1
