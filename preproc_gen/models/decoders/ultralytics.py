"""This module recognises the heads of Ultralytics' models, with or without their metadata."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.boxes import fits_grid
from preproc_gen.models.recognition.decoder import Evidence, Roles, with_rank
from preproc_gen.models.recognition.objectness import Objectness, find_objectness
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.models.recognition.ultralytics import is_rtdetr, selects_its_boxes
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities, are_whole
from preproc_gen.spec.network import Port

# YOLO26 does not bound its angles, but they stay within a few turns.
_LARGEST_ANGLE = 30
_RTDETR_QUERIES = 300
# Over mostly background, the median of a column of angles is high, and that of class scores is low.
_LOWEST_MEDIAN_ANGLE = 0.1
_HIGHEST_MEDIAN_SCORE = 0.02


class UltralyticsYolo(TableDecoder):
    """Decodes YOLOv8 and later, for any task, before NMS or end to end.

    `table.extra` tells the tasks apart. It is "masks" for segmentation, "keypoints" for pose,
    "corners" for rotated boxes, and None for plain detection.
    """

    def is_named_by(self, evidence: Evidence) -> bool:
        """Return whether the export is a YOLO, and agrees with this decoder on needing NMS."""
        if is_rtdetr(evidence.ultralytics):
            return False
        return selects_its_boxes(evidence) == self.selects_own_boxes

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return a reason if the network has masks and the preprocessing crops the image."""
        if self.table.extra == "masks" and evidence.crops:
            return "masks cannot be mapped back to the image through a crop"
        return None

    def infer_settings(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return the shape of a pose model's keypoints. Raise ValueError if there is objectness."""
        if self.table.extra == "keypoints":
            return {"keypoints": self._keypoint_shape(samples, evidence)}
        if not evidence.ultralytics and self._objectness(samples) is Objectness.CERTAIN:
            raise ValueError("the first score of each box is an objectness, which YOLOv8 lacks")
        return {}

    def _objectness(self, samples: Sequence[Outputs]) -> Objectness:
        if self.selects_own_boxes or not samples:
            return Objectness.UNKNOWN
        scores = self.stacked_field(samples, "classes")
        return find_objectness(scores) if are_probabilities(scores) else Objectness.UNKNOWN

    def _columns_after_box(self, samples: Sequence[Outputs]) -> np.ndarray:
        """Return all columns but the first four for all probe images, as [columns, candidates]."""
        tables = [outputs["predictions"] for outputs in samples]
        return np.hstack([table if self.table.transposed else table.T for table in tables])[4:]

    def _keypoint_shape(
        self, samples: Sequence[Outputs], evidence: Evidence
    ) -> tuple[int, ...] | None:
        """Return the number of keypoints and of values for each, if they can be found."""
        if "kpt_shape" in evidence.ultralytics:
            return tuple(evidence.ultralytics["kpt_shape"]) or None
        if not samples:
            return None
        is_score = [are_probabilities(column) for column in self._columns_after_box(samples)]
        if self.selects_own_boxes:
            # The keypoints follow the score and the class.
            is_score = is_score[2:]
        elif not all(is_score):
            # The keypoints start at the first column that is not a class score.
            is_score = is_score[is_score.index(False) :]
        # A keypoint is x and y in pixels, with or without a score, so `is_score` repeats a pattern.
        with_score, without_score = [False, False, True], [False, False]
        for pattern in (with_score, without_score):
            point_count = len(is_score) // len(pattern)
            if point_count and is_score == pattern * point_count:
                return point_count, len(pattern)
        return None

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason if the keypoints, the angles, the scores or the boxes are impossible."""
        if self.table.extra == "keypoints" and not self.table.point_count:
            return "the values show no keypoints (if there are any, set model.keypoints)"
        if self.table.extra == "corners":
            largest_angle = np.abs(self.table.fields(outputs)["angle"]).max(initial=0)
            if largest_angle > _LARGEST_ANGLE:
                return f"the last column reaches {largest_angle:.4g}, so it is not in radians"
        return super().value_problem(outputs)

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the values look more like those of another task or another family."""
        if self.selects_own_boxes:
            rows, _ = self.table_size(roles)
            has_row_for_each_cell = fits_grid(rows, evidence.canvas, anchors=(1, 3))
            if has_row_for_each_cell and not self.rows_look_selected(samples):
                return "there is a row for each grid cell, and the rows still need NMS"
        elif self.table.extra is None and self._ends_in_angles(samples):
            return "the last column looks like angles"
        elif self.table.extra == "corners" and not self._ends_in_angles(samples):
            return "the last column looks like class scores, not like angles"
        elif self.swapped_axes and self._may_have_objectness(samples, evidence):
            return "the first score of each box may be an objectness, as in YOLOv6 and YOLOX"
        return super().doubt(roles, samples, evidence)

    def _may_have_objectness(self, samples: Sequence[Outputs], evidence: Evidence) -> bool:
        """Return whether swapped outputs could be those of a head with objectness instead."""
        if samples:
            columns = self._columns_after_box(samples)
            if len(columns) == 1 or not are_probabilities(columns):
                return False
        objectness = self._objectness(samples)
        if objectness is Objectness.UNKNOWN:
            return "yolov8" not in evidence.family
        return objectness is not Objectness.ABSENT

    def _ends_in_angles(self, samples: Sequence[Outputs]) -> bool:
        """Return whether the last column holds angles, which are not near 0 on the background."""
        if not samples:
            return False
        columns = self._columns_after_box(samples)
        scores, last_column = columns[:-1], columns[-1]
        holds_class_numbers = are_whole(last_column) and last_column.min() < last_column.max()
        if len(scores) == 0 or holds_class_numbers:
            return False
        if not are_probabilities(last_column):
            return True
        last_is_high = np.median(last_column) > _LOWEST_MEDIAN_ANGLE
        return bool(last_is_high and np.median(scores) < _HIGHEST_MEDIAN_SCORE)


class DualYolov9(UltralyticsYolo):
    """Decodes the second of YOLOv9's two heads. The first one only helps training."""

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the second of two outputs with the same shape, or None without such a pair."""
        tables = with_rank(outputs, 3)
        if len(tables) != 2 or tables[0].shape != tables[1].shape:
            return None
        return super().roles(tables[1:])

    def is_auxiliary(self, port: Port, roles: Roles) -> bool:
        """Return whether this output is the first head, which is safe to ignore."""
        return port.shape == roles["predictions"].shape

    def is_named_by(self, evidence: Evidence) -> bool:
        """Return False, because Ultralytics does not export this head."""
        return False


class UltralyticsRtDetr(TableDecoder):
    """Decodes Ultralytics' RT-DETR, whose rows end in a score and a class."""

    def is_named_by(self, evidence: Evidence) -> bool:
        """Return whether the metadata describes an RT-DETR."""
        return is_rtdetr(evidence.ultralytics)


class UltralyticsRtDetrWithScores(UltralyticsRtDetr):
    """Decodes the RT-DETR of Ultralytics 8.3, whose rows end in a score for each class."""

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the output has RT-DETR's usual number of rows, and is not a map."""
        # Any map of values from 0 to 1 would fit, so the number of rows must be the usual one.
        rows, columns = self.table_size(roles)
        map_size = (columns, rows) if self.swapped_axes else (rows, columns)
        return rows == _RTDETR_QUERIES and map_size != evidence.canvas

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the last column may hold a class number, as in later exports."""
        if samples and are_whole(self.stacked_field(samples, "classes")[-1]):
            return "the last column looks like class numbers"
        return super().doubt(roles, samples, evidence)
