"""The decoder of any layout that a Table describes, and what its values must look like."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ..decoder import Evidence, Roles, Tensors, are_chances, are_whole
from ..suppression import nms
from ..table import CENTRED, CORNERS, WHOLE, Fields, Table
from .boxes import BoxDecoder, Candidates, beyond_fractions, corners

_EXTRAS = {"coefficients": "masks", "keypoints": "keypoints", "angle": "corners"}
_CONFIDENT = 0.25
_MANY = 50


class TableDecoder(BoxDecoder):
    def __init__(self, table: Table) -> None:
        self.table = table
        self.model_selects = not table.nms
        self.extra = next((_EXTRAS[word] for word in table.words if word in _EXTRAS), None)

    def configured(self, settings: Mapping[str, Any]) -> "TableDecoder":
        if not settings.get("keypoints"):
            return self
        changed = copy(self)
        changed.table = replace(self.table, keypoints=settings["keypoints"])
        return changed

    def share(self, outputs: Tensors, index: int) -> Tensors:
        table, count = self.table, self.table.role_of("count")
        listed = [role for role, words in table.columns.items() if words[0] not in WHOLE]
        own = dict(super().share(outputs, index) if self.batch_axis else outputs)
        if not self.batch_axis and (prototypes := table.role_of("prototypes")):
            own[prototypes] = outputs[prototypes][index]
        rows: Any = slice(None)
        if "image" in table.words:
            rows = table.fields(own)["image"][0] == index
        elif count:
            # Rows past the count may hold anything. Without a batch axis, images follow each other.
            counts = np.ravel(own[count]).astype(int)
            start = 0 if self.batch_axis else counts[:index].sum()
            rows = slice(start, start + counts[0 if self.batch_axis else index])
        elif index and not self.batch_axis:
            raise ValueError("nothing tells which image a row belongs to; send one at a time")
        return own | {
            role: own[role][..., rows] if table.transposed else own[role][rows] for role in listed
        }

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

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        table, fields = self.table, self.table.fields(outputs)
        rows, scores, classes = self._passing(fields, threshold)
        boxes, extras = self._boxes(fields, rows), None
        if self.extra == "masks":
            extras = fields["coefficients"].T[rows]
        elif self.extra == "corners":
            extras = fields["angle"][0, rows]
        elif self.extra == "keypoints":
            extras = np.ones((len(rows), table.keypoints[0], 3), np.float32)
            extras[..., : table.keypoints[1]] = (
                fields["keypoints"].T[rows].reshape(len(rows), *table.keypoints)
            )
        if table.units == "fractions":
            return Candidates(boxes, scores, classes, "fraction of canvas", extras)
        return Candidates(boxes, scores, classes, "pixels", extras)

    def _passing(self, fields: Fields, threshold: float) -> tuple[np.ndarray, ...]:
        """The rows above the threshold, their scores and their classes."""
        # Several scores, such as objectness and a class's chance, are multiplied.
        scores = (
            fields["score"].prod(axis=0) if "score" in fields else fields["classes"].max(axis=0)
        )
        rows = np.flatnonzero(scores > threshold)
        if "classes" not in fields:
            return rows, scores[rows], fields["class"][0, rows] if "class" in fields else rows * 0
        chances = fields["classes"].T[rows]
        if "score" in fields:
            chances = chances * scores[rows, None]
        if self.table.every_class:
            picked, classes = np.nonzero(chances > threshold)
        else:
            picked = np.flatnonzero(chances.max(axis=1) > threshold)
            classes = chances.argmax(axis=1)[picked]
        return rows[picked], chances[picked, classes], classes

    def _boxes(self, fields: Fields, rows: np.ndarray) -> np.ndarray:
        given = self._as_given(fields, rows)
        return given if "x1" in fields else corners(given)

    def _as_given(self, fields: Fields, rows: Any = slice(None)) -> np.ndarray:
        return np.array(
            [fields[word][0, rows] for word in (CORNERS if "x1" in fields else CENTRED)]
        ).T

    def contradiction(self, outputs: Tensors) -> str | None:
        fields = self.table.fields(outputs)
        chances = [fields[word] for word in ("score", "classes") if word in fields]
        if "keypoints" in fields and self.table.keypoints[1] == 3:
            chances.append(fields["keypoints"][2::3])
        for values in chances:
            if not are_chances(values):
                return f"its scores would run from {values.min():.4g} to {values.max():.4g}"
        if "class" in fields and not are_whole(fields["class"]):
            return "its classes would not be whole numbers"
        given = self._as_given(fields)
        if self.table.units == "fractions":
            if problem := beyond_fractions(given):
                return problem
        elif 0 < np.abs(given).max(initial=0) <= 2:
            return "its boxes are fractions, not pixels"
        boxes = self._boxes(fields, self._passing(fields, _CONFIDENT)[0])
        if np.sum(~_are_ordered(boxes)) > len(boxes) / 10:
            return "its boxes would end before they start"
        return None

    def doubt(self, roles: Roles, samples: Sequence[Tensors], evidence: Evidence) -> str | None:
        for fields in map(self.table.fields, samples):
            given = np.unique(self._as_given(fields), axis=0)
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

    def look_selected(self, samples: Sequence[Tensors]) -> bool:
        """Whether the rows come best first and without duplicates, as after a network's own NMS."""
        for fields in map(self.table.fields, samples):
            rows, _, classes = self._passing(fields, _CONFIDENT)
            boxes = self._boxes(fields, rows)
            if np.any(np.diff(fields["score"][0]) > 0) or len(
                nms(boxes, classes, 0.8, len(rows))
            ) < len(rows):
                return False
        return True


def _are_ordered(boxes_xyxy: np.ndarray) -> np.ndarray:
    return (boxes_xyxy[:, 2:] >= boxes_xyxy[:, :2]).all(axis=1)
