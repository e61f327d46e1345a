"""A layout of boxes as data: a word for each column of each output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from .decoder import Tensors, sigmoid, softmax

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

# By word, each as [columns, candidates]. A word's columns may lie in several places.
Fields = dict[str, np.ndarray]


@dataclass(frozen=True)
class Table:
    # The words of each output, by its role.
    columns: Mapping[str, Sequence[str]]
    # Whether the boxes still hold duplicates.
    nms: bool
    # "pixels" or "fractions".
    units: str = "pixels"
    # What makes chances of the output that holds the scores: "none", "sigmoid" or "softmax".
    activation: str = "none"
    # Whether an output is [columns, candidates].
    transposed: bool = False
    # Whether a candidate may count once for each class, instead of for its best.
    every_class: bool = False
    # The number of points, and 2 or 3 values for each.
    keypoints: Sequence[int] = (0, 3)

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

    def fields(self, outputs: Tensors) -> Fields:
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

    def problem(self) -> str | None:
        """What is wrong with the description itself."""
        words = self.words
        once = [word for word in set(words) - {"score", "_"} if words.count(word) > 1]
        extras = [word for word in ("angle", "keypoints", "coefficients") if word in words]
        checks = {
            f"use only {', '.join(WORDS)}": all(self.columns.values()) and set(words) <= set(WORDS),
            f"'{''.join(once[:1])}' appears twice": not once,
            "give either x1, y1, x2 and y2, or cx, cy, w and h": set(words) & {*CORNERS, *CENTRED}
            in (set(CORNERS), set(CENTRED)),
            "give a score, or classes": "score" in words or "classes" in words,
            "give class or classes, not both": not {"class", "classes"} <= set(words),
            "give only one of angle, keypoints and coefficients": len(extras) < 2,
            "coefficients and prototypes go together": ("coefficients" in words)
            == ("prototypes" in words),
            "count and prototypes each fill an output": all(
                len(each) == 1 for each in self.columns.values() if set(each) & set(WHOLE)
            ),
            "keypoints need model.keypoints, such as [17, 3]": "keypoints" not in words
            or self.keypoints[0],
            "an angle needs boxes in pixels": "angle" not in words or self.units == "pixels",
            "softmax needs classes": self.activation != "softmax" or "classes" in words,
        }
        return next((problem for problem, holds in checks.items() if not holds), None)
