"""Average precision with each photo counted any number of times, as resampling needs.

pycocotools matches each photo's boxes. Its own averaging would keep every box as a dictionary, and
take minutes for all the resamples.
"""

from collections import defaultdict
from typing import Any

import numpy as np

_RESAMPLES = 400
# COCO's thresholds of overlap are 0.5, 0.55 and so on to 0.95.
_OVERLAPS, _RECALLS = 10, np.linspace(0, 1, 101)
_ROW = np.dtype(
    [("photo", "i4"), ("score", "f4"), ("matched", "?", _OVERLAPS), ("ignored", "?", _OVERLAPS)]
)


def resamples(photos: int) -> np.ndarray:
    """How often each photo counts, in each resample. The first row is the set itself."""
    drawn = np.random.default_rng(0).multinomial(photos, np.full(photos, 1 / photos), _RESAMPLES)
    return np.vstack([np.ones(photos), drawn]).astype(np.float32)


class Matches:
    """What pycocotools made of each detection, in 28 bytes."""

    def __init__(self) -> None:
        self._rows: dict[int, bytearray] = defaultdict(bytearray)
        # For each class, the photo of each of its labels.
        self._labels: dict[int, list[int]] = defaultdict(list)

    def add(self, photo: int, entry: dict[str, Any]) -> None:
        """`entry` is one of a COCOeval's `evalImgs`, and photos count from 0."""
        rows = np.empty(len(entry["dtScores"]), _ROW)
        rows["photo"], rows["score"] = photo, entry["dtScores"]
        rows["matched"], rows["ignored"] = entry["dtMatches"].T != 0, entry["dtIgnore"].T != 0
        self._rows[entry["category_id"]] += rows.tobytes()
        self._labels[entry["category_id"]] += [photo] * int(np.sum(entry["gtIgnore"] == 0))

    def precisions(self, counts: np.ndarray) -> dict[int, np.ndarray]:
        """By class: for each row of `counts` and each overlap. NaN where it has no label."""
        return {
            number: _precisions(np.frombuffer(self._rows[number], _ROW), labels, counts)
            for number, labels in sorted(self._labels.items())
            if labels
        }

    def mean_precision(self, counts: np.ndarray) -> np.ndarray:
        """mAP, for each row of `counts`."""
        by_class = np.array([*self.precisions(counts).values()]).reshape(-1, len(counts), _OVERLAPS)
        means = by_class.mean(axis=2)
        return np.nansum(means, axis=0) / np.isfinite(means).sum(axis=0).clip(1)


def _precisions(rows: np.ndarray, labels: list[int], counts: np.ndarray) -> np.ndarray:
    rows = rows[np.argsort(-rows["score"], kind="stable")]
    truths, weights = counts[:, labels].sum(axis=1, dtype=float), counts[:, rows["photo"]]
    by_overlap = []
    for matched, skipped in zip(rows["matched"].T, rows["ignored"].T, strict=True):
        hits = matched & ~skipped
        found = weights[:, hits].cumsum(axis=1, dtype=float)
        precision = found / (weights * ~skipped).cumsum(axis=1, dtype=float)[:, hits].clip(1)
        best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        # How many of the points of recall each hit is the first to reach.
        reached = np.searchsorted(_RECALLS, found / truths.clip(1)[:, None], "right")
        shares = np.diff(reached, axis=1, prepend=0) / len(_RECALLS)
        by_overlap.append((best_from_here * shares).sum(axis=1))
    return np.where(truths[:, None] > 0, np.transpose(by_overlap), np.nan)
