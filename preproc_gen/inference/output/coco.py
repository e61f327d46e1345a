"""Detections as a COCO results file."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.client import Detections
from preproc_gen.inference.output.whole_file import finish, side_path
from preproc_gen.protocol.errors import listing, warn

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
