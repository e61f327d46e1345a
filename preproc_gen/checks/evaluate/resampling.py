"""This module computes average precision on bootstrap resamples of a set of photos.

A resample counts each photo zero or more times. pycocotools matches the boxes of each photo, but
its own averaging keeps every box as a dictionary, and would take minutes for all the resamples.
"""

from collections import defaultdict
from typing import Any

import numpy as np

_RESAMPLE_COUNT = 400
# COCO averages over the IoU thresholds 0.5, 0.55, ..., 0.95, and over 101 levels of recall.
_IOU_COUNT = 10
_RECALL_LEVELS = np.linspace(0, 1, 101)
# A stored detection has this layout. `matched` and `ignored` hold a flag for each IoU threshold.
_DETECTION = np.dtype(
    [("photo", "i4"), ("score", "f4"), ("matched", "?", _IOU_COUNT), ("ignored", "?", _IOU_COUNT)]
)


def resample_counts(photo_count: int) -> np.ndarray:
    """Return how often each photo counts, with a row for each resample.

    The first row is all ones, and stands for the set itself.
    """
    probabilities = np.full(photo_count, 1 / photo_count)
    drawn = np.random.default_rng(0).multinomial(photo_count, probabilities, _RESAMPLE_COUNT)
    return np.vstack([np.ones(photo_count), drawn]).astype(np.float32)


class Matches:
    """Holds whether pycocotools matched each detection to a label, in 28 bytes a detection."""

    def __init__(self) -> None:
        # Both have class numbers as keys. `_label_photos` holds the photo's index for each label.
        self._detections: dict[int, bytearray] = defaultdict(bytearray)
        self._label_photos: dict[int, list[int]] = defaultdict(list)

    def add(self, photo_index: int, entry: dict[str, Any]) -> None:
        """Store one item of a COCOeval's `evalImgs`, which covers one class in one photo."""
        rows = np.empty(len(entry["dtScores"]), _DETECTION)
        rows["photo"], rows["score"] = photo_index, entry["dtScores"]
        rows["matched"], rows["ignored"] = entry["dtMatches"].T != 0, entry["dtIgnore"].T != 0
        label_count = int(np.sum(entry["gtIgnore"] == 0))
        self._detections[entry["category_id"]] += rows.tobytes()
        self._label_photos[entry["category_id"]] += [photo_index] * label_count

    def precisions(self, counts: np.ndarray) -> dict[int, np.ndarray]:
        """Return each class's average precision, as [resamples, IoU thresholds].

        `counts` is an array as `resample_counts` returns it. Where a resample has no label of a
        class, the value is NaN.
        """
        return {
            number: _average_precisions(
                np.frombuffer(self._detections[number], _DETECTION), label_photos, counts
            )
            for number, label_photos in sorted(self._label_photos.items())
            if label_photos
        }

    def mean_precision(self, counts: np.ndarray) -> np.ndarray:
        """Return the mAP of each resample."""
        by_class = np.reshape([*self.precisions(counts).values()], (-1, len(counts), _IOU_COUNT))
        class_means = by_class.mean(axis=2)
        # A class with no label in a resample is NaN there, and is left out of that mean.
        class_counts = np.isfinite(class_means).sum(axis=0)
        return np.nansum(class_means, axis=0) / class_counts.clip(1)


def _average_precisions(
    detections: np.ndarray, label_photos: list[int], counts: np.ndarray
) -> np.ndarray:
    """Return one class's average precision, as [resamples, IoU thresholds]."""
    detections = detections[np.argsort(-detections["score"], kind="stable")]
    label_counts = counts[:, label_photos].sum(axis=1, dtype=float)
    weights = counts[:, detections["photo"]]
    by_threshold = []
    for matched, ignored in zip(detections["matched"].T, detections["ignored"].T, strict=True):
        # Recall rises only at a true positive, so precision is needed only there.
        is_true_positive = matched & ~ignored
        true_positives = weights[:, is_true_positive].cumsum(axis=1, dtype=float)
        predictions = (weights * ~ignored).cumsum(axis=1, dtype=float)[:, is_true_positive]
        precision = true_positives / predictions.clip(1)
        # COCO uses the best precision at this recall or at any higher one.
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        # Each true positive is weighted by the share of recall levels that it reaches first.
        recall = true_positives / label_counts.clip(1)[:, None]
        levels_reached = np.searchsorted(_RECALL_LEVELS, recall, "right")
        shares = np.diff(levels_reached, axis=1, prepend=0) / len(_RECALL_LEVELS)
        by_threshold.append((envelope * shares).sum(axis=1))
    return np.where(label_counts[:, None] > 0, np.transpose(by_threshold), np.nan)
