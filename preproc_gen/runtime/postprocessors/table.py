"""A layout of boxes as data: a word for each column of each output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from .base import Outputs, sigmoid, softmax
from .geometry import Units
from .layout import Candidates, Layout, corners

CORNERS, CENTRED = ("x1", "y1", "x2", "y2"), ("cx", "cy", "w", "h")
# Each of these stands for a whole output.
WHOLE = ("count", "prototypes")
# `classes` takes the columns that the others leave, and `_` is a column to pass over.
WORDS = (
    *CORNERS,
    *CENTRED,
    "score",
    "class",
    "classes",
    "image",
    "angle",
    "keypoints",
    "coefficients",
    "_",
    *WHOLE,
)

_EXTRAS = {"coefficients": "masks", "keypoints": "keypoints", "angle": "corners"}
_UNITS: dict[str, Units] = {
    "fractions": "fraction of canvas",
    "fractions of content": "fraction of content",
    "source pixels": "source",
}

# By word, each as [columns, candidates]. A word's columns may lie in several places.
Fields = dict[str, np.ndarray]


@dataclass(frozen=True)
class Table(Layout):
    # The words of each output, by its role.
    columns: Mapping[str, Sequence[str]]
    nms: bool
    # One of _UNITS, or "pixels".
    units: str = "pixels"
    # What makes chances of the output that holds the scores: "none", "sigmoid" or "softmax".
    activation: str = "none"
    # Whether an output is [columns, candidates].
    transposed: bool = False
    # Whether a candidate may count once for each class, instead of for its best.
    every_class: bool = False
    # The number of points, and 2 or 3 values for each.
    keypoints: Sequence[int] = (0, 3)
    # False where the outputs' first axis counts detections.
    batch_axis: bool = True

    @property
    def extra(self) -> str | None:
        return next((_EXTRAS[word] for word in self.words if word in _EXTRAS), None)

    @property
    def point_count(self) -> int:
        return self.keypoints[0]

    @property
    def words(self) -> list[str]:
        return [word for words in self.columns.values() for word in words]

    def role_of(self, word: str) -> str | None:
        return next((role for role, words in self.columns.items() if word in words), None)

    def widths(self, role: str, total: int, coefficients: int) -> list[int]:
        words = self.columns[role]
        known = {"keypoints": self.keypoints[0] * self.keypoints[1], "coefficients": coefficients}
        widths = [0 if word == "classes" else known.get(word, 1) for word in words]
        if "classes" in words:
            widths[words.index("classes")] = max(total - sum(widths), 1)
        if sum(widths) != total:
            raise ValueError(f"an output has {total} columns, where its layout has {sum(widths)}")
        return widths

    def fields(self, outputs: Outputs) -> Fields:
        """Views, where they can be. Raises ValueError where the outputs do not fit."""
        prototypes = self.role_of("prototypes")
        parts: dict[str, list[np.ndarray]] = {}
        for role, words in self.columns.items():
            if words[0] in WHOLE:
                continue
            values = outputs[role]
            if values.ndim not in (1, 2):
                raise ValueError(f"an output has {values.ndim} axes for each image, not 1 or 2")
            if self.activation == "softmax" and "classes" in words:
                values = softmax(values.T).T if self.transposed else softmax(values)
            rows = np.atleast_2d(values if self.transposed else values.T)
            widths = self.widths(role, len(rows), len(outputs[prototypes]) if prototypes else 0)
            for word, width, end in zip(words, widths, accumulate(widths), strict=True):
                block = rows[end - width : end]
                is_logit = self.activation == "sigmoid" and word in ("score", "classes")
                parts.setdefault(word, []).append(sigmoid(block) if is_logit else block)
        if len({block.shape[1] for blocks in parts.values() for block in blocks}) > 1:
            raise ValueError("its outputs have different numbers of rows")
        return {
            word: each[0] if len(each) == 1 else np.vstack(each) for word, each in parts.items()
        }

    def share(self, outputs: Outputs, index: int) -> Outputs:
        count = self.role_of("count")
        listed = [role for role, words in self.columns.items() if words[0] not in WHOLE]
        own = dict(super().share(outputs, index) if self.batch_axis else outputs)
        if not self.batch_axis and (prototypes := self.role_of("prototypes")):
            own[prototypes] = outputs[prototypes][index]
        rows: slice | np.ndarray = slice(None)
        if "image" in self.words:
            rows = self.fields(own)["image"][0] == index
        elif count:
            # Rows past the count may hold anything. Without a batch axis, images follow each other.
            counts = np.ravel(own[count]).astype(int)
            start = 0 if self.batch_axis else counts[:index].sum()
            rows = slice(start, start + counts[0 if self.batch_axis else index])
        elif index and not self.batch_axis:
            raise ValueError("nothing tells which image a row belongs to; send one at a time")
        return own | {
            role: own[role][..., rows] if self.transposed else own[role][rows] for role in listed
        }

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        fields = self.fields(outputs)
        rows, scores, classes = self.passing(fields, threshold)
        boxes, extras = self.boxes(fields, rows), None
        if self.extra == "masks":
            extras = fields["coefficients"].T[rows]
        elif self.extra == "corners":
            extras = fields["angle"][0, rows]
        elif self.extra == "keypoints":
            extras = np.ones((len(rows), self.keypoints[0], 3), np.float32)
            extras[..., : self.keypoints[1]] = (
                fields["keypoints"].T[rows].reshape(len(rows), *self.keypoints)
            )
        if self.units in _UNITS:
            return Candidates(boxes, scores, classes, _UNITS[self.units], extras)
        return Candidates(boxes, scores, classes, "pixels", extras)

    def passing(self, fields: Fields, threshold: float) -> tuple[np.ndarray, ...]:
        """The rows above the threshold, their scores and their classes."""
        # Several scores, such as objectness and a class's chance, are multiplied.
        scores = (
            fields["score"].prod(axis=0) if "score" in fields else fields["classes"].max(axis=0)
        )
        rows = np.flatnonzero(scores > threshold)
        if "classes" not in fields:
            return rows, scores[rows], fields["class"][0, rows] if "class" in fields else rows * 0
        probabilities = fields["classes"].T[rows]
        if "score" in fields:
            probabilities = probabilities * scores[rows, None]
        if self.every_class:
            picked, classes = np.nonzero(probabilities > threshold)
        else:
            picked = np.flatnonzero(probabilities.max(axis=1) > threshold)
            classes = probabilities.argmax(axis=1)[picked]
        return rows[picked], probabilities[picked, classes], classes

    def boxes(self, fields: Fields, rows: np.ndarray) -> np.ndarray:
        given = self.as_given(fields, rows)
        return given if "x1" in fields else corners(given)

    def as_given(self, fields: Fields, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        return np.array(
            [fields[word][0, rows] for word in (CORNERS if "x1" in fields else CENTRED)]
        ).T
