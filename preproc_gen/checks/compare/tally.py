"""This module counts how far the results of two pipelines agree, over any number of photos.

A result has parts, such as its boxes, their scores and their masks. Each part is counted by
itself, so that good boxes cannot hide broken masks.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from preproc_gen.checks.compare import shapes
from preproc_gen.checks.compare.changes import FIRST_STAGE
from preproc_gen.protocol import tensors
from preproc_gen.protocol.results import (
    Classification,
    ClassMap,
    DepthMap,
    Detections,
    Pose,
    Preprocessed,
    Text,
)

# Two embeddings of one photo must have at least this cosine similarity.
_MIN_COSINE = 0.9
# A multi-label classifier reports each class that has at least this probability.
_MULTI_LABEL_THRESHOLD = 0.5
# From here on, Unicode holds Chinese and Japanese, which put no spaces between words.
_FIRST_UNSPACED_CHARACTER = "\u2e80"


@dataclass(frozen=True)
class Part:
    """Holds how many items of one part of the results agree."""

    stage: str
    name: str
    agreeing: int
    compared: int

    @property
    def title(self) -> str:
        """Return the name that reports use, such as `boxes` or `plate.words`."""
        return self.name if self.stage == FIRST_STAGE else f"{self.stage}.{self.name}"

    @property
    def agreement(self) -> float:
        """Return the fraction of the items that agree."""
        return self.agreeing / self.compared


class Tally:
    """Counts agreement. Call `add` with both results for each photo, and then call `parts`."""

    def __init__(self, multi_label_stages: Collection[str] = ()) -> None:
        self._multi_label_stages = multi_label_stages
        # The key of both counters is the name of a stage and the name of a part.
        self._agreeing: Counter[tuple[str, str]] = Counter()
        self._compared: Counter[tuple[str, str]] = Counter()
        # Vectors and class maps can only be judged once every photo has been seen.
        self._vectors: dict[str, _VectorTally] = defaultdict(_VectorTally)
        self._class_maps = _ClassMapTally()

    def add(self, baseline: Any, candidate: Any, stage: str = FIRST_STAGE) -> None:
        """Count two results of the same kind, as the SDK returns them."""
        if isinstance(baseline, Detections):
            self._add_detections(stage, baseline, candidate)
        elif isinstance(baseline, Classification):
            self._add_classes(stage, baseline, candidate)
        elif isinstance(baseline, Text):
            self._add_text(stage, baseline, candidate)
        elif isinstance(baseline, Pose):
            size = np.ptp(baseline.keypoints[:, :2], axis=0).max()
            counts = shapes.count_keypoints(baseline.keypoints, candidate.keypoints, size)
            self._count(stage, "keypoints", *counts)
        elif isinstance(baseline, ClassMap):
            self._class_maps.add(baseline.classes, candidate.classes)
        elif isinstance(baseline, DepthMap):
            self._add_arrays("depth maps", baseline.values, candidate.values)
        elif isinstance(baseline, Preprocessed):
            self._add_arrays("pixels", baseline.pixels, candidate.pixels)
        elif isinstance(baseline, np.ndarray):
            self._vectors[stage].add(baseline, candidate)
        else:
            self._add_raw_outputs(baseline, candidate)

    def parts(self) -> list[Part]:
        """Return each part of which at least one item was compared."""
        parts = [Part(*key, self._agreeing[key], total) for key, total in self._compared.items()]
        parts += [Part(stage, "vectors", *tally.counts()) for stage, tally in self._vectors.items()]
        parts.append(Part(FIRST_STAGE, "class map pixels", *self._class_maps.counts()))
        return [part for part in parts if part.compared]

    def _count(self, stage: str, part: str, agreeing: Any, compared: int = 1) -> None:
        """Add to a part's totals. `agreeing` is a count, or a boolean for a single item."""
        self._agreeing[stage, part] += int(agreeing)
        self._compared[stage, part] += compared

    def _add_detections(self, stage: str, baseline: Detections, candidate: Detections) -> None:
        pairs = shapes.match_boxes(
            baseline.boxes, baseline.classes, candidate.boxes, candidate.classes
        )
        # A box that only one side finds lowers the agreement, whichever side that is.
        self._count(stage, "boxes", len(pairs), max(len(baseline), len(candidate)))
        for old_index, new_index in pairs:
            scores_agree = shapes.scores_agree(
                baseline.scores[old_index], candidate.scores[new_index]
            )
            self._count(stage, "scores", scores_agree)
            if baseline.packed_masks is not None and candidate.packed_masks is not None:
                agrees = shapes.masks_agree(
                    baseline.packed_masks[old_index], candidate.packed_masks[new_index]
                )
                self._count(stage, "masks", agrees)
            if baseline.corners is not None and candidate.corners is not None:
                agrees = shapes.rotated_boxes_agree(
                    baseline.corners[old_index], candidate.corners[new_index]
                )
                self._count(stage, "rotated boxes", agrees)
            if baseline.keypoints is not None and candidate.keypoints is not None:
                size = (baseline.boxes[old_index, 2:] - baseline.boxes[old_index, :2]).max()
                counts = shapes.count_keypoints(
                    baseline.keypoints[old_index], candidate.keypoints[new_index], size
                )
                self._count(stage, "keypoints", *counts)
            for name, regions in baseline.stages.items():
                if name in candidate.stages:
                    self._add_region(name, regions[old_index], candidate.stages[name][new_index])

    def _add_region(self, stage: str, baseline: Any, candidate: Any) -> None:
        """Count a later stage's results for one box. A stage gives None for a box that it skips."""
        if baseline is None and candidate is None:
            return
        is_same_kind = type(baseline) is type(candidate)
        self._count(stage, "regions", is_same_kind)
        if is_same_kind:
            self.add(baseline, candidate, stage)

    def _add_classes(self, stage: str, baseline: Classification, candidate: Classification) -> None:
        if stage in self._multi_label_stages:
            old_classes = set(baseline.classes[baseline.scores >= _MULTI_LABEL_THRESHOLD])
            new_classes = set(candidate.classes[candidate.scores >= _MULTI_LABEL_THRESHOLD])
        else:
            old_classes, new_classes = set(baseline.classes[:1]), set(candidate.classes[:1])
        shared = old_classes & new_classes
        self._count(stage, "classes", len(shared), max(len(old_classes), len(new_classes)))
        for number in shared:
            old_score = baseline.scores[baseline.classes == number][0]
            new_score = candidate.scores[candidate.classes == number][0]
            self._count(stage, "scores", shapes.scores_agree(old_score, new_score))

    def _add_text(self, stage: str, baseline: Text, candidate: Text) -> None:
        old_words, new_words = _words(baseline), _words(candidate)
        compared = max(len(old_words), len(new_words))
        self._count(stage, "words", Levenshtein.similarity(old_words, new_words), compared)

    def _add_arrays(self, part: str, baseline: np.ndarray, candidate: np.ndarray) -> None:
        # Two arrays of zeros are what two broken models give, so they prove nothing.
        if baseline.any() or candidate.any():
            self._count(FIRST_STAGE, part, shapes.arrays_agree(baseline, candidate))

    def _add_raw_outputs(
        self, baseline: Mapping[str, np.ndarray], candidate: Mapping[str, np.ndarray]
    ) -> None:
        for name, values in baseline.items():
            # These two come from the preprocessing, and say nothing about the network.
            if name in (tensors.GEOMETRY, tensors.MASK) or name not in candidate:
                continue
            if np.count_nonzero(values) or np.count_nonzero(candidate[name]):
                agrees = shapes.raw_outputs_agree(values, candidate[name])
                self._count(FIRST_STAGE, f"output '{name}'", agrees)


def _words(text: Text) -> list[str]:
    """Split text at white space. Each Chinese or Japanese character counts as a word."""
    spaced = [
        f" {character} " if character >= _FIRST_UNSPACED_CHARACTER else character
        for character in " ".join(text.texts)
    ]
    return "".join(spaced).split()


class _VectorTally:
    """Counts the embeddings that point the same way, and that still tell the photos apart.

    The embeddings of unrelated photos often have a high cosine similarity, so a model that returns
    one vector for every photo could pass by that measure alone. Each error must therefore also be
    small compared with the spread of the baseline's vectors.
    """

    def __init__(self) -> None:
        self._errors: list[float] = []
        # The number and the sum of the baseline's unit vectors, from which the spread follows.
        self._count = 0
        self._sum: Any = 0.0

    def add(self, baseline: np.ndarray, candidate: np.ndarray) -> None:
        """Record the distance between the directions of two vectors."""
        if not baseline.any() and not candidate.any():
            return
        if baseline.shape != candidate.shape or not baseline.any() or not candidate.any():
            self._errors.append(np.inf)
            return
        old, new = baseline.astype(np.float64), candidate.astype(np.float64)
        old_length, new_length = np.linalg.norm(old), np.linalg.norm(new)
        self._count += 1
        self._sum += old / old_length
        # Clients that search by distance or by dot product also depend on the length.
        if shapes.scores_agree(np.asarray(old_length), np.asarray(new_length)):
            self._errors.append(float(np.linalg.norm(old / old_length - new / new_length)))
        else:
            self._errors.append(np.inf)

    def counts(self) -> tuple[int, int]:
        """Return how many vectors agree, and how many were compared."""
        # This is the distance between two unit vectors that have the lowest allowed similarity.
        tolerance = np.sqrt(2 - 2 * _MIN_COSINE)
        if self._count > 1:
            # The spread is the root mean square distance of the unit vectors from their mean.
            mean_length = float(np.linalg.norm(self._sum / self._count))
            spread = np.sqrt(max(1 - mean_length**2, 0))
            tolerance = min(tolerance, max(spread / 2, shapes.ROUNDING_ERROR))
        return sum(bool(error <= tolerance) for error in self._errors), len(self._errors)


class _ClassMapTally:
    """Counts the pixels that get the same class, except those that both sides call background.

    The background is the class that the baseline gives most often. If it counted, a model that
    finds nothing would agree on most pixels.
    """

    def __init__(self) -> None:
        self._pixels = 0
        # By class: the baseline's pixels, and those of them on which the candidate agrees.
        self._baseline_pixels: Counter[int] = Counter()
        self._agreeing_pixels: Counter[int] = Counter()

    def add(self, baseline: np.ndarray, candidate: np.ndarray) -> None:
        """Record two class maps of one photo."""
        self._pixels += baseline.size
        self._baseline_pixels.update(_histogram(baseline))
        if baseline.shape == candidate.shape:
            self._agreeing_pixels.update(_histogram(baseline[baseline == candidate]))

    def counts(self) -> tuple[int, int]:
        """Return how many pixels agree, and how many were compared."""
        if not self._pixels:
            return 0, 0
        ((background, _),) = self._baseline_pixels.most_common(1)
        agreed_background = self._agreeing_pixels[background]
        return self._agreeing_pixels.total() - agreed_background, self._pixels - agreed_background


def _histogram(classes: np.ndarray) -> dict[int, int]:
    numbers, counts = np.unique(classes, return_counts=True)
    return dict(zip(numbers.tolist(), counts.tolist(), strict=True))
