"""This module recognises the YOLO heads that are not Ultralytics' current ones."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.boxes import STRIDE_SETS, BoxDecoder, fits_grid
from preproc_gen.models.recognition.decoder import Evidence, Roles
from preproc_gen.models.recognition.objectness import NEARLY_1, Objectness, find_objectness
from preproc_gen.models.recognition.tables import TableDecoder
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities, are_whole
from preproc_gen.runtime.postprocessors.yolox import YoloxTable

# YOLOX has a usual head or a P6 head.
_YOLOX_STRIDE_SETS = STRIDE_SETS[:2]
# In YOLOX's raw head, a centre is an offset in grid cells and a size is a logarithm. Larger values
# than these must be pixels.
_LARGEST_MEDIAN_OFFSET = 10
_LARGEST_LOG_SIZE = 15


class ObjectnessHead(TableDecoder):
    """Decodes rows of a box in pixels, an objectness and class scores."""

    def objectness(self, samples: Sequence[Outputs]) -> Objectness:
        """Return how strongly the values suggest that the fifth column is an objectness."""
        if not samples:
            return Objectness.UNKNOWN
        scores = np.vstack([self.stacked_field(samples, word) for word in ("score", "classes")])
        return find_objectness(scores) if are_probabilities(scores) else Objectness.UNKNOWN

    def could_be_yolov8(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether there is one row for each grid cell, as in YOLOv8. YOLOv5 has three."""
        rows, _ = self.table_size(roles)
        return fits_grid(rows, evidence.canvas)

    def infer_settings(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return no settings, but raise ValueError if the values are those of a YOLOv8."""
        could_be_yolov8 = self.could_be_yolov8(self.roles(evidence.outputs) or {}, evidence)
        is_plausible = not any(map(self.value_problem, samples))
        if could_be_yolov8 and is_plausible and self.objectness(samples) is Objectness.ABSENT:
            raise ValueError("the fifth column is a class score, as in YOLOv8, not an objectness")
        return {}

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason if the only class column is all zeros, or another value is impossible."""
        fields = self.table.fields(outputs)
        if len(fields["classes"]) == 1 and fields["score"].any() and not fields["classes"].any():
            return "the last column is a class number, not a score"
        return super().value_problem(outputs)

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the class scores may be class numbers, or the boxes look wrong."""
        if samples:
            class_scores = self.stacked_field(samples, "classes")
            if are_whole(class_scores) and not class_scores.all():
                return "the class scores would all be whole numbers"
        return super().doubt(roles, samples, evidence)


class Yolov5(ObjectnessHead):
    """Decodes YOLOv5 and v7, with three rows for each grid cell, and YOLOv6, with one."""

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the network may be a YOLOv8 whose last two axes are swapped."""
        if self._may_be_transposed_yolov8(roles, samples, evidence):
            return "a YOLOv8 can have the same shape, and nothing shows an objectness column"
        return super().doubt(roles, samples, evidence)

    def _may_be_transposed_yolov8(
        self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence
    ) -> bool:
        if not self.could_be_yolov8(roles, evidence):
            return False
        class_count = self.class_count(roles)
        # A YOLOv8 of this shape has one class more, so the number of labels tells them apart. One
        # label does not, because a YOLOv8 with one class and an angle has this shape too.
        labels_fit = evidence.label_count == class_count and class_count != 1
        if evidence.preset == "yolov6" or labels_fit:
            return False
        if not samples:
            # With a dynamic number of rows, only the preset can tell.
            rows, _ = self.table_size(roles)
            return rows != -1 or "yolov5" not in evidence.family
        if class_count == 1 and self.stacked_field(samples, "score").min() < NEARLY_1:
            # YOLOv8's score and angle look just like an objectness and one class score. The last
            # column can be an angle only if it is usually far from both 0 and 1.
            last_column_median = np.median(self.stacked_field(samples, "classes"))
            return bool(0.02 < last_column_median < 0.9)
        return self.objectness(samples) is Objectness.UNKNOWN


class DecodedYolox(ObjectnessHead):
    """Decodes a YOLOX whose graph has already turned its boxes into pixels."""

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return a reason if the number of rows is not that of YOLOX's grids."""
        rows, _ = self.table_size(roles)
        if fits_grid(rows, evidence.canvas, stride_sets=_YOLOX_STRIDE_SETS):
            return None
        return f"YOLOX does not make {rows} candidates at this input size"

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the graph may have an Exp operator, which decoding the sizes needs."""
        return not evidence.operators or "Exp" in evidence.operators


class RawYolox(DecodedYolox):
    """Decodes YOLOX's raw head, whose boxes are relative to their grid cells."""

    table_class = YoloxTable

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the graph lacks the Exp operator that would decode the sizes."""
        return "Exp" not in evidence.operators

    def infer_settings(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return no settings. No YOLOv8 has boxes like these, so the objectness is not checked."""
        return {}

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason if the boxes are already decoded, or the scores are not probabilities."""
        fields = self.table.fields(outputs)
        boxes = self.table.box_columns(fields)
        offsets, log_sizes = boxes[:, :2], boxes[:, 2:]
        if np.median(offsets) > _LARGEST_MEDIAN_OFFSET or log_sizes.max() > _LARGEST_LOG_SIZE:
            return "the boxes are already in pixels"
        if not are_probabilities(fields["score"]) or not are_probabilities(fields["classes"]):
            return "the scores would not lie from 0 to 1"
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return only the doubt of every detector. `TableDecoder`'s checks need boxes in pixels."""
        return BoxDecoder.doubt(self, roles, samples, evidence)


class Yolov5Face(TableDecoder):
    """Decodes yolov5-face, which has the shape of a YOLOv5 with 11 classes."""

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason if the landmarks look like scores, or another value is impossible."""
        if are_probabilities(self.table.fields(outputs)["keypoints"]):
            return "all landmarks would lie in one pixel"
        return super().value_problem(outputs)

    def class_count(self, roles: Roles) -> int:
        """Return 1, because every box is a face."""
        return 1


class DeepStream(TableDecoder):
    """Decodes DeepStream-Yolo, which has the columns of an end-to-end YOLO but needs NMS."""

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the rows look as if NMS had already been applied."""
        if self.rows_look_selected(samples):
            return "nothing shows that the rows still need NMS"
        return super().doubt(roles, samples, evidence)


class Yolov7EndToEnd(TableDecoder):
    """Decodes YOLOv7 with its own NMS, which has the shape of a classifier with seven classes."""

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the graph has no NMS operator."""
        if "NonMaxSuppression" not in evidence.operators:
            return "the model contains no NMS"
        return super().doubt(roles, samples, evidence)
