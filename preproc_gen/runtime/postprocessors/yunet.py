"""YuNet: for each stride, a cell's class, objectness, box and five points."""

import math
from dataclasses import dataclass

import numpy as np

from .base import Outputs
from .layout import Candidates, Layout, corners

STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class YunetLayout(Layout):
    nms = True
    # A face is aligned by its points, even where one lies outside the picture.
    clips_points = False

    @property
    def extra(self) -> str:
        return "keypoints"

    @property
    def point_count(self) -> int:
        return 5

    def candidates(self, outputs: Outputs, canvas: tuple[int, int], threshold: float) -> Candidates:
        boxes, scores, points = [], [], []
        for stride in STRIDES:
            face, present = (
                outputs[f"{role}_{stride}"][:, 0].clip(0, 1) for role in ("cls", "obj")
            )
            probabilities = np.sqrt(face * present)
            kept = np.flatnonzero(probabilities > threshold)
            cells = np.column_stack(np.divmod(kept, math.ceil(canvas[1] / stride))[::-1])
            box = outputs[f"bbox_{stride}"][kept]
            boxes.append(np.hstack([cells + box[:, :2], np.exp(box[:, 2:])]) * stride)
            points.append(
                (outputs[f"kps_{stride}"][kept].reshape(-1, 5, 2) + cells[:, None]) * stride
            )
            scores.append(probabilities[kept])
        scored = np.pad(np.vstack(points), [(0, 0), (0, 0), (0, 1)], constant_values=1)
        probabilities = np.concatenate(scores)
        return Candidates(
            corners(np.vstack(boxes)), probabilities, np.zeros(len(probabilities)), "canvas", scored
        )
