"""This module converts detections to the entries of a COCO results file."""

from typing import Any

import numpy as np

from preproc_gen.client import Detections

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
