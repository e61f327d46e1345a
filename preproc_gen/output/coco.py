"""Detections as a COCO results file."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.client import Detections
from preproc_gen.errors import InputError
from preproc_gen.files import coco_categories, read_json, real_path

# mAP counts faint detections too, and comes out far too low without them.
SCORE_THRESHOLD = 0.001


def rounded(values: np.ndarray, digits: int = 2) -> list:
    return values.astype(float).round(digits).tolist()


def run_lengths(found: Detections) -> list[dict[str, Any]]:
    """Each mask in COCO's compressed form, without ever expanding more than its box."""
    height, width = found.geometry.source_height, found.geometry.source_width
    encoded = []
    for mask in found.packed_masks or ():
        (rows, columns), inside = mask.in_box()
        column, row = np.nonzero(np.diff(inside.T, axis=1, prepend=False, append=False))
        changes, repeats = np.unique(
            (column + columns.start) * height + row + rows.start, return_counts=True
        )
        # A run that goes on from the foot of one column to the head of the next is one run.
        changes = changes[(repeats == 1) & (changes < height * width)]
        runs = np.diff(changes, prepend=0, append=height * width).tolist()
        encoded.append({"size": [height, width], "counts": _as_text(runs)})
    return encoded


def _as_text(runs: list[int]) -> str:
    """From the fourth on, each run is given less the one two before it: signed, 5 bits a letter."""
    letters = []
    for index, run in enumerate(runs):
        value = run - runs[index - 2] if index > 2 else run
        while not -16 <= value < 16:
            letters.append(value & 31 | 32)
            value >>= 5
        letters.append(value & 31)
    return "".join(chr(48 + letter) for letter in letters)


def coco_entries(found: Detections) -> list[dict[str, Any]]:
    """`category_id` is the model's class number."""
    masks, entries = run_lengths(found), []
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
    for index, ((x1, y1, x2, y2), score, number) in enumerate(rows):
        box = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
        entry = {"category_id": number, "bbox": box, "score": round(score, 5)}
        if masks:
            entry["segmentation"] = masks[index]
        if found.keypoints is not None:
            entry["keypoints"] = rounded(found.keypoints[index].ravel(), 3)
        if found.corners is not None:
            entry["segmentation"] = [rounded(found.corners[index].ravel())]
        entries.append(entry)
    return entries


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
        # A number that the labels skip is its own name, and is no category.
        named = [label for number, label in enumerate(labels or ()) if label != str(number)]
        unknown += [label for label in named if label not in categories]
        if unknown:
            raise InputError(f"{annotations} does not list '{unknown[0]}'. Add it, or rename it.")
        self._image_ids = {file: images[file.name] for file in files}
        self._category_ids = (
            [categories.get(label, number) for number, label in enumerate(labels)]
            if labels
            else sorted(categories.values())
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
        for entry in coco_entries(found):
            number = entry["category_id"]
            if ids and number >= len(ids):
                raise InputError(f"Class {number} has no COCO category. Generate with --labels.")
            named = {
                "image_id": self._image_ids[file],
                "category_id": ids[number] if ids else number,
            }
            self._file.write(self._separator + json.dumps(entry | named))
            self._separator = ",\n"
