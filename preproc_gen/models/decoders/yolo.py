"""This module recognises the YOLO heads that are not Ultralytics' current ones."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.boxes import STRIDE_SETS, BoxDecoder, fits_grid
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.models.recognition.objectness import Objectness, find_objectness
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities, are_whole
from preproc_gen.runtime.postprocessors.yolox import YoloxTable


class ObjectnessHead(TableDecoder):
    """Decodes rows of a box in pixels, an objectness and class scores."""

    def objectness(self, samples: Sequence[Outputs]) -> Objectness:
        """Return how strongly the values suggest that the fifth column is an objectness."""
        if not samples:
            return Objectness.UNKNOWN
        scores = np.vstack([self.pooled_field(samples, word) for word in ("score", "classes")])
        return find_objectness(scores) if are_probabilities(scores) else Objectness.UNKNOWN

    def could_be_yolov8(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether there is one row for each grid cell, as in YOLOv8. YOLOv5 has three."""
        return fits_grid(self.table_size(roles)[0], evidence.canvas)

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        could_be_yolov8 = self.could_be_yolov8(self.roles(evidence.outputs) or {}, evidence)
        is_plausible = not any(map(self.contradiction, samples))
        if could_be_yolov8 and is_plausible and self.objectness(samples) is Objectness.ABSENT:
            raise ValueError("the fifth column is a class score, as in YOLOv8, not an objectness")
        return {}

    def contradiction(self, outputs: Outputs) -> str | None:
        fields = self.table.fields(outputs)
        if len(fields["classes"]) == 1 and fields["score"].any() and not fields["classes"].any():
            return "the last column is a class number, not a score"
        return super().contradiction(outputs)

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        if samples:
            class_scores = self.pooled_field(samples, "classes")
            if are_whole(class_scores) and not class_scores.all():
                return "the class scores would all be whole numbers"
        return super().doubt(roles, samples, evidence)


class Yolov5(ObjectnessHead):
    """Decodes YOLOv5 and v7, with three rows for each grid cell, and YOLOv6, with one."""

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        if self._may_be_transposed_yolov8(roles, samples, evidence):
            return "a YOLOv8 can have the same shape, and nothing shows an objectness column"
        return super().doubt(roles, samples, evidence)

    def _may_be_transposed_yolov8(
        self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence
    ) -> bool:
        if not self.could_be_yolov8(roles, evidence):
            return False
        class_count = self.class_count(roles)
        if evidence.preset == "yolov6" or evidence.label_count == class_count != 1:
            return False
        if not samples:
            # With a dynamic number of rows, only the preset can tell.
            return self.table_size(roles)[0] != -1 or "yolov5" not in evidence.family
        if class_count == 1 and self.pooled_field(samples, "score").min() < 0.99:
            # A score and an angle look just like an objectness and one class, unless that is 1.
            return bool(0.02 < np.median(self.pooled_field(samples, "classes")) < 0.9)
        return self.objectness(samples) is Objectness.UNKNOWN


class DecodedYolox(ObjectnessHead):
    """Decodes a YOLOX whose graph has already turned its boxes into pixels."""

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        rows = self.table_size(roles)[0]
        if fits_grid(rows, evidence.canvas, stride_sets=STRIDE_SETS[:2]):
            return None
        return f"YOLOX does not make {rows} candidates at this input size"

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        # Decoding the sizes takes an exponential, which the raw head never has.
        return not evidence.operators or "Exp" in evidence.operators


class RawYolox(DecodedYolox):
    """Decodes YOLOX's raw head, whose boxes are relative to their grid cells."""

    table_class = YoloxTable

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return "Exp" not in evidence.operators

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        # No YOLOv8 has boxes of this kind, so the objectness needs no check.
        return {}

    def contradiction(self, outputs: Outputs) -> str | None:
        fields = self.table.fields(outputs)
        boxes = self.table.box_columns(fields)
        if np.median(boxes[:, :2]) > 10 or boxes[:, 2:].max() > 15:
            return "the boxes are already in pixels"
        if not are_probabilities(fields["score"]) or not are_probabilities(fields["classes"]):
            return "the scores would not lie from 0 to 1"
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        # The doubts about tables are about boxes in pixels, so they do not apply.
        return BoxDecoder.doubt(self, roles, samples, evidence)


class Yolov5Face(TableDecoder):
    """Decodes yolov5-face, which has the shape of a YOLOv5 with 11 classes."""

    def contradiction(self, outputs: Outputs) -> str | None:
        if are_probabilities(self.table.fields(outputs)["keypoints"]):
            return "all landmarks would lie in one pixel"
        return super().contradiction(outputs)

    def class_count(self, roles: Roles) -> int:
        return 1


class DeepStream(TableDecoder):
    """Decodes DeepStream-Yolo, which has the columns of an end-to-end YOLO but needs NMS."""

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        if self.rows_look_selected(samples):
            return "nothing shows that the rows still need NMS"
        return super().doubt(roles, samples, evidence)


class Yolov7EndToEnd(TableDecoder):
    """Decodes YOLOv7 with its own NMS, which has the shape of a classifier with seven classes."""

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        if "NonMaxSuppression" not in evidence.operators:
            return "the model contains no NMS"
        return super().doubt(roles, samples, evidence)
