"""This module reads boxes from a detector whose outputs are tables, with one row for each box.

Each output is described by a list of *words* that name its columns, such as `cx, cy, w, h,
classes`. Most words stand for one column, and some for several.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from .base import Outputs, sigmoid, softmax
from .geometry import Units
from .layout import Candidates, Layout, to_xyxy

CORNERS, CENTRED = ("x1", "y1", "x2", "y2"), ("cx", "cy", "w", "h")
# Each of these words stands for a whole output, not for a column.
WHOLE_OUTPUT_WORDS = ("count", "prototypes")
# `classes` takes all columns that the other words leave, and `_` skips a column.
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
    *WHOLE_OUTPUT_WORDS,
)

# The part of the result that each of these words becomes.
_EXTRAS = {"coefficients": "masks", "keypoints": "keypoints", "angle": "corners"}
_UNITS: dict[str, Units | Literal["pixels"]] = {
    "pixels": "pixels",
    "fractions": "fraction of canvas",
    "fractions of content": "fraction of content",
    "source pixels": "source",
}

# The values of each word, as [columns, candidates].
Fields = dict[str, np.ndarray]


@dataclass(frozen=True)
class Table(Layout):
    """Describes a detector's outputs, in which each row is one candidate box."""

    # The words for the columns of each output, by the output's role.
    columns: Mapping[str, Sequence[str]]
    nms: bool
    # One of the keys of _UNITS.
    units: str = "pixels"
    # What turns the scores into probabilities: "none", "sigmoid" or "softmax".
    activation: str = "none"
    # Whether an output is [columns, candidates] instead of [candidates, columns].
    transposed: bool = False
    # Whether a candidate gives a box for every class above the threshold, not only for its best.
    every_class: bool = False
    # The number of keypoints, and the number of values for each: 2, or 3 with a score.
    keypoints: Sequence[int] = (0, 3)
    # False where the first axis of the outputs counts detections instead of images.
    batch_axis: bool = True

    @property
    def extra(self) -> str | None:
        """Return what comes with each box: "masks", "keypoints", "corners" or None."""
        return next((_EXTRAS[word] for word in self.words if word in _EXTRAS), None)

    @property
    def point_count(self) -> int:
        """Return the number of keypoints of each box."""
        return self.keypoints[0]

    @property
    def words(self) -> list[str]:
        """Return the words of all outputs, in order."""
        return [word for words in self.columns.values() for word in words]

    def role_of(self, word: str) -> str | None:
        """Return the role of the first output that has this word."""
        return next((role for role, words in self.columns.items() if word in words), None)

    def widths(self, role: str, column_count: int, coefficient_count: int) -> list[int]:
        """Return how many of an output's columns each of its words takes.

        Raises:
            ValueError: The words cannot add up to `column_count`.
        """
        words = self.columns[role]
        fixed_widths = {
            "keypoints": self.keypoints[0] * self.keypoints[1],
            "coefficients": coefficient_count,
            "classes": 0,
        }
        widths = [fixed_widths.get(word, 1) for word in words]
        if "classes" in words:
            widths[words.index("classes")] = max(column_count - sum(widths), 1)
        if sum(widths) != column_count:
            raise ValueError(
                f"an output has {column_count} columns, but its layout has {sum(widths)}"
            )
        return widths

    def fields(self, outputs: Outputs) -> Fields:
        """Return the columns of each word in one image's outputs, with the activation applied.

        Raises:
            ValueError: The outputs do not have the shapes that the table describes.
        """
        prototypes_role = self.role_of("prototypes")
        coefficient_count = len(outputs[prototypes_role]) if prototypes_role else 0
        blocks_by_word: dict[str, list[np.ndarray]] = {}
        for role, words in self.columns.items():
            if words[0] in WHOLE_OUTPUT_WORDS:
                continue
            values = outputs[role]
            if values.ndim not in (1, 2):
                raise ValueError(f"an output has {values.ndim} axes for each image, not 1 or 2")
            columns = np.atleast_2d(values if self.transposed else values.T)
            widths = self.widths(role, len(columns), coefficient_count)
            if self.activation == "softmax" and "classes" in words:
                columns = _softmax_over_classes(columns, words, widths)
            for word, width, end in zip(words, widths, accumulate(widths), strict=True):
                block = columns[end - width : end]
                if self.activation == "sigmoid" and word in ("score", "classes"):
                    block = sigmoid(block)
                blocks_by_word.setdefault(word, []).append(block)
        row_counts = {block.shape[1] for blocks in blocks_by_word.values() for block in blocks}
        if len(row_counts) > 1:
            raise ValueError("the outputs have different numbers of rows")
        return {
            word: blocks[0] if len(blocks) == 1 else np.vstack(blocks)
            for word, blocks in blocks_by_word.items()
        }

    def outputs_for_image(self, outputs: Outputs, index: int) -> Outputs:
        """Return the part of a batch's outputs that belongs to one image."""
        if self.batch_axis:
            image_outputs = dict(super().outputs_for_image(outputs, index))
        else:
            image_outputs = dict(outputs)
            if prototypes_role := self.role_of("prototypes"):
                image_outputs[prototypes_role] = outputs[prototypes_role][index]
        rows = self._rows_of_image(image_outputs, index)
        for role, words in self.columns.items():
            if words[0] not in WHOLE_OUTPUT_WORDS:
                values = image_outputs[role]
                image_outputs[role] = values[..., rows] if self.transposed else values[rows]
        return image_outputs

    def _rows_of_image(self, outputs: Outputs, index: int) -> slice | np.ndarray:
        """Return the rows that hold one image's boxes. Rows past a count may hold anything."""
        if "image" in self.words:
            return self.fields(outputs)["image"][0] == index
        if count_role := self.role_of("count"):
            counts = np.ravel(outputs[count_role]).astype(int)
            if self.batch_axis:
                return slice(counts[0])
            # Without a batch axis, the rows of one image follow those of the image before.
            return slice(counts[:index].sum(), counts[: index + 1].sum())
        if index > 0 and not self.batch_axis:
            raise ValueError(
                "the outputs do not say which image a box belongs to; send one image at a time"
            )
        return slice(None)

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        """Return the boxes in one image's outputs that score above the threshold."""
        fields = self.fields(outputs)
        rows, scores, classes = self.rows_above_threshold(fields, threshold)
        extras = None
        if self.extra == "masks":
            extras = fields["coefficients"].T[rows]
        elif self.extra == "corners":
            extras = fields["angle"][0, rows]
        elif self.extra == "keypoints":
            # A keypoint that has no score of its own gets a score of 1.
            extras = np.ones((len(rows), self.point_count, 3), np.float32)
            points = fields["keypoints"].T[rows].reshape(len(rows), *self.keypoints)
            extras[..., : self.keypoints[1]] = points
        return Candidates(self.boxes(fields, rows), scores, classes, _UNITS[self.units], extras)

    def rows_above_threshold(self, fields: Fields, threshold: float) -> tuple[np.ndarray, ...]:
        """Return the indices, the scores and the classes of the rows above the threshold."""
        if "score" in fields:
            # The `score` columns are multiplied. A class's probability can only lower the product,
            # so a row that is already under the threshold can be dropped at once.
            scores = fields["score"].prod(axis=0)
        else:
            scores = fields["classes"].max(axis=0)
        rows = np.flatnonzero(scores > threshold)
        if "classes" not in fields:
            classes = fields["class"][0, rows] if "class" in fields else np.zeros_like(rows)
            return rows, scores[rows], classes

        probabilities = fields["classes"].T[rows]
        if "score" in fields:
            probabilities = probabilities * scores[rows, None]
        if self.every_class:
            kept, classes = np.nonzero(probabilities > threshold)
        else:
            kept = np.flatnonzero(probabilities.max(axis=1) > threshold)
            classes = probabilities.argmax(axis=1)[kept]
        return rows[kept], probabilities[kept, classes], classes

    def boxes(self, fields: Fields, rows: np.ndarray) -> np.ndarray:
        """Return the boxes of these rows as [N, 4] corners."""
        coordinates = self.box_columns(fields, rows)
        return coordinates if "x1" in fields else to_xyxy(coordinates)

    def box_columns(self, fields: Fields, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return the boxes of these rows in the model's form: corners, or centres and sizes."""
        words = CORNERS if "x1" in fields else CENTRED
        return np.array([fields[word][0, rows] for word in words]).T


def _softmax_over_classes(
    columns: np.ndarray, words: Sequence[str], widths: Sequence[int]
) -> np.ndarray:
    """Return an output [columns, candidates] with a softmax applied to its class logits.

    A skipped column takes part, because that is where a "no object" class is. Any other column,
    such as a coordinate, stays as it is.
    """
    is_logit_word = [word in ("classes", "_") for word in words]
    if all(is_logit_word):
        return softmax(columns.T).T
    is_logit = np.repeat(is_logit_word, widths)
    activated = columns.copy()
    activated[is_logit] = softmax(columns[is_logit].T).T
    return activated
