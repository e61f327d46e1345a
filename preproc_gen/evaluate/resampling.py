"""mAP with each photo counted any number of times, for an interval from resampling.

pycocotools does the matching. Running its averaging for each resample would take minutes.
"""

from collections import defaultdict
from typing import Any

import numpy as np

_RESAMPLES = 400


def resamples(photos: int) -> np.ndarray:
    """How often each photo counts, in each resample. The first row is the set itself."""
    drawn = np.random.default_rng(0).multinomial(photos, np.full(photos, 1 / photos), _RESAMPLES)
    return np.vstack([np.ones(photos), drawn]).astype(np.float32)


def weighted_map(evaluation: Any, counts: np.ndarray) -> np.ndarray:
    """For each row of `counts`, from a COCOeval of one range of sizes. Image ids start at 1."""
    by_class = defaultdict(list)
    for entry in filter(None, evaluation.evalImgs):
        by_class[entry["category_id"]].append(entry)
    total, present = np.zeros(len(counts)), np.zeros(len(counts))
    for entries in by_class.values():
        photos = [entry["image_id"] - 1 for entry in entries]
        truths = counts[:, photos] @ [np.sum(entry["gtIgnore"] == 0) for entry in entries]
        present += truths > 0
        order = np.argsort(-np.concatenate([entry["dtScores"] for entry in entries]), kind="stable")
        weights = counts[:, np.repeat(photos, [len(entry["dtScores"]) for entry in entries])[order]]
        matches, ignored = (
            np.hstack([entry[key] for entry in entries])[:, order].astype(bool)
            for key in ("dtMatches", "dtIgnore")
        )
        for matched, skipped in zip(matches, ignored, strict=True):
            hits = matched & ~skipped
            found = weights[:, hits].cumsum(axis=1, dtype=np.float64)
            precision = found / (weights * ~skipped).cumsum(axis=1)[:, hits].clip(1)
            best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            # How many of the 101 points of recall each hit is the first to reach.
            reached = np.searchsorted(
                evaluation.params.recThrs, found / truths.clip(1)[:, None], "right"
            )
            shares = np.diff(reached, axis=1, prepend=0) / len(evaluation.params.recThrs)
            total += (best_from_here * shares).sum(axis=1) / len(matches)
    return total / present.clip(1)
