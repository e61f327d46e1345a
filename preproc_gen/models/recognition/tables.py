"""The decoder of any layout that a Table describes, and what its values must look like."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from preproc_gen.models.recognition.boxes import (
    BoxDecoder,
    beyond_fractions,
)
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities, are_whole
from preproc_gen.runtime.postprocessors.suppression import nms
from preproc_gen.runtime.postprocessors.table import CENTRED, CORNERS, WHOLE, WORDS, Table
from preproc_gen.spec.network import Network

_CONFIDENT = 0.25
_MANY = 50


class TableDecoder(BoxDecoder):
    def __init__(self, table: Table) -> None:
        self.table = table
        self.model_selects, self.batch_axis = not table.nms, table.batch_axis
        self.extra = table.extra

    def configured(self, network: Network) -> "TableDecoder":
        if not network.keypoints:
            return self
        changed = copy(self)
        changed.table = replace(self.table, keypoints=network.keypoints)
        return changed

    def layout(self, roles: Roles) -> Table:
        return self.table

    def share(self, outputs: Outputs, index: int) -> Outputs:
        return self.table.share(outputs, index)

    def class_count(self, roles: Roles) -> int | None:
        role, prototypes = self.table.role_of("classes"), self.table.role_of("prototypes")
        if role is None:
            return None
        total = roles[role].shape[-2 if self.table.transposed else -1]
        coefficients = roles[prototypes].shape[1] if prototypes else 0
        if -1 in (total, coefficients):
            return None
        return self.table.widths(role, total, coefficients)[
            self.table.columns[role].index("classes")
        ]

    def contradiction(self, outputs: Outputs) -> str | None:
        fields = self.table.fields(outputs)
        probabilities = [fields[word] for word in ("score", "classes") if word in fields]
        if "keypoints" in fields and self.table.keypoints[1] == 3:
            probabilities.append(fields["keypoints"][2::3])
        for values in probabilities:
            if not are_probabilities(values):
                return f"its scores would run from {values.min():.4g} to {values.max():.4g}"
        if "class" in fields and not are_whole(fields["class"]):
            return "its classes would not be whole numbers"
        given = self.table.as_given(fields)
        if self.table.units == "fractions":
            if problem := beyond_fractions(given):
                return problem
        elif 0 < np.abs(given).max(initial=0) <= 2:
            return "its boxes are fractions, not pixels"
        boxes = self.table.boxes(fields, self.table.passing(fields, _CONFIDENT)[0])
        if np.sum(~_are_ordered(boxes)) > len(boxes) / 10:
            return "its boxes would end before they start"
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        for fields in map(self.table.fields, samples):
            given = np.unique(self.table.as_given(fields), axis=0)
            if len(given) < _MANY:
                continue
            as_corners = _are_ordered(given).mean()
            if "x1" in fields and as_corners < 0.5:
                return "most of its boxes would end before they start"
            if "cx" in fields and as_corners > 0.99 and self.table.nms:
                return "its boxes look like corners, not centres and sizes"
            if self.table.units == "pixels" and given.max() < min(evidence.canvas) / 8:
                return "its boxes do not span the canvas"
        return super().doubt(roles, samples, evidence)

    def look_selected(self, samples: Sequence[Outputs]) -> bool:
        """Whether the rows come best first and without duplicates, as after a network's own NMS."""
        for fields in map(self.table.fields, samples):
            rows, _, classes = self.table.passing(fields, _CONFIDENT)
            boxes = self.table.boxes(fields, rows)
            if np.any(np.diff(fields["score"][0]) > 0) or len(
                nms(boxes, classes, 0.8, len(rows))
            ) < len(rows):
                return False
        return True


def _are_ordered(boxes_xyxy: np.ndarray) -> np.ndarray:
    return (boxes_xyxy[:, 2:] >= boxes_xyxy[:, :2]).all(axis=1)


def problem_with(table: Table) -> str | None:
    """What is wrong with the description ittable."""
    words = table.words
    once = [word for word in set(words) - {"score", "_"} if words.count(word) > 1]
    extras = [word for word in ("angle", "keypoints", "coefficients") if word in words]
    checks = {
        f"use only {', '.join(WORDS)}": all(table.columns.values()) and set(words) <= set(WORDS),
        f"'{''.join(once[:1])}' appears twice": not once,
        "give either x1, y1, x2 and y2, or cx, cy, w and h": set(words) & {*CORNERS, *CENTRED}
        in (set(CORNERS), set(CENTRED)),
        "give a score, or classes": "score" in words or "classes" in words,
        "give class or classes, not both": not {"class", "classes"} <= set(words),
        "give only one of angle, keypoints and coefficients": len(extras) < 2,
        "coefficients and prototypes go together": ("coefficients" in words)
        == ("prototypes" in words),
        "count and prototypes each fill an output": all(
            len(each) == 1 for each in table.columns.values() if set(each) & set(WHOLE)
        ),
        "keypoints need model.keypoints, such as [17, 3]": "keypoints" not in words
        or table.keypoints[0],
        "an angle needs boxes in pixels": "angle" not in words or table.units == "pixels",
        "softmax needs classes": table.activation != "softmax" or "classes" in words,
    }
    return next((problem for problem, holds in checks.items() if not holds), None)
