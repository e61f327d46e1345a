"""This module reads the faces and landmarks in YuNet's outputs, as cv2.FaceDetectorYN does."""

import math
from dataclasses import dataclass

import numpy as np

from .base import Outputs
from .layout import Candidates, Layout, to_xyxy

STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class YunetLayout(Layout):
    """Reads a class score, an objectness, a box and five landmarks for each cell of three grids."""

    nms = True
    # A face is aligned by its landmarks, even if one of them lies outside the image.
    clips_points = False

    @property
    def extra(self) -> str:
        """Return "keypoints", because each face comes with its landmarks."""
        return "keypoints"

    @property
    def point_count(self) -> int:
        """Return the number of landmarks: two eyes, the nose and two corners of the mouth."""
        return 5

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        """Return the faces in one image's outputs that score above the threshold."""
        boxes, scores, landmarks = [], [], []
        for stride in STRIDES:
            class_scores = outputs[f"cls_{stride}"][:, 0].clip(0, 1)
            objectness = outputs[f"obj_{stride}"][:, 0].clip(0, 1)
            probabilities = np.sqrt(class_scores * objectness)
            kept = np.flatnonzero(probabilities > threshold)
            scores.append(probabilities[kept])

            # Positions are offsets from the cell and sizes are logarithms, in units of the stride.
            rows, columns = np.divmod(kept, math.ceil(canvas[1] / stride))
            cells_xy = np.column_stack([columns, rows])
            offsets, log_sizes = np.hsplit(outputs[f"bbox_{stride}"][kept], 2)
            boxes.append(np.hstack([cells_xy + offsets, np.exp(log_sizes)]) * stride)
            point_offsets = outputs[f"kps_{stride}"][kept].reshape(-1, self.point_count, 2)
            landmarks.append((cells_xy[:, None] + point_offsets) * stride)

        # The landmarks have no scores of their own, so each gets a score of 1.
        keypoints = np.pad(np.vstack(landmarks), [(0, 0), (0, 0), (0, 1)], constant_values=1)
        classes = np.zeros(len(keypoints))
        return Candidates(
            to_xyxy(np.vstack(boxes)), np.concatenate(scores), classes, "canvas", keypoints
        )
