"""Detections as a COCO results file."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from preproc_gen.client import Detections
from preproc_gen.errors import InputError
from preproc_gen.files import coco_categories, read_json, real_path

# mAP counts faint detections too, and comes out far too low without them.
SCORE_THRESHOLD = 0.001


class CocoResults:
    """Streams to a side file, which takes the final name only after a whole run."""

    def __init__(
        self,
        path: Path,
        files: Sequence[Path],
        labels: Sequence[str] | None,
        annotations: Path | None,
    ) -> None:
        self._path = path
        self._image_ids: dict[Path, Any]
        self._category_ids: list[int] | None = None
        if annotations:
            if real_path(annotations) == real_path(path):
                raise InputError(
                    f"--coco {path} would replace the annotations. Choose another name."
                )
            self._take_ids(annotations, files, labels)
        else:
            self._image_ids = {
                file: int(file.stem) if file.stem.isdecimal() else file.stem for file in files
            }
            if list(labels or ()) == list(coco_categories()):
                self._category_ids = list(coco_categories().values())
        image_id, count = Counter(self._image_ids.values()).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} images would get the COCO id {image_id}. Rename them.")

    def _take_ids(
        self, annotations: Path, files: Sequence[Path], labels: Sequence[str] | None
    ) -> None:
        truth = read_json(annotations)
        try:
            images = {Path(image["file_name"]).name: image["id"] for image in truth["images"]}
            categories = {category["name"]: category["id"] for category in truth["categories"]}
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{annotations} is not COCO ground truth: it needs images and categories."
            ) from error
        unknown = [file.name for file in files if file.name not in images]
        unknown += [label for label in labels or () if label not in categories]
        if unknown:
            raise InputError(f"{annotations} does not list '{unknown[0]}'. Add it, or rename it.")
        self._image_ids = {file: images[file.name] for file in files}
        self._category_ids = (
            [categories[label] for label in labels] if labels else sorted(categories.values())
        )

    def __enter__(self) -> "CocoResults":
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._partial = self._path.with_name(self._path.name + ".partial")
        self._file = self._partial.open("w")
        self._file.write("[")
        self._separator = "\n"
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._file:
            self._file.write("\n]\n")
        if error_type is None:
            self._partial.replace(self._path)

    def add(self, file: Path, found: Detections) -> None:
        ids = self._category_ids
        for (x1, y1, x2, y2), score, number in zip(
            found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True
        ):
            if ids and number >= len(ids):
                raise InputError(f"Class {number} has no COCO category. Generate with --labels.")
            entry = {
                "image_id": self._image_ids[file],
                "category_id": ids[number] if ids else number,
                "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                "score": round(score, 5),
            }
            self._file.write(self._separator + json.dumps(entry))
            self._separator = ",\n"
