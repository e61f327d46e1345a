"""The keypoints of one object."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from preproc_gen.client import Pose
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.inference.output.coco import rounded
from preproc_gen.models.result_kinds.kind import Agreement, AnswerKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.network import Network

if TYPE_CHECKING:
    from PIL.Image import Image


class Points(AnswerKind[Pose]):
    name = "points"
    draws = in_regions = True

    def outputs(self, network: Network) -> list[Signature]:
        return [Signature(tensors.KEYPOINTS, "float32", (-1, 3))]

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        ours, theirs = expected[tensors.KEYPOINTS], actual[tensors.KEYPOINTS]
        if ours.shape != theirs.shape:
            return Agreement(0, 1)
        extent = np.ptp(ours[:, :2], axis=0).max()
        is_near = np.linalg.norm(ours[:, :2] - theirs[:, :2], axis=1) <= leeway * extent + 0.01
        scores_agree = np.allclose(ours[:, 2], theirs[:, 2], leeway, leeway)
        # Where two peaks are nearly as high, a point may jump from one to the other.
        same = bool(scores_agree and is_near.mean() >= 0.9 - 4 * leeway)
        return Agreement(int(same), int(not same))

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[Pose]:
        return served.posing()

    def as_json(self, result: Pose) -> dict[str, object]:
        return {"keypoints": rounded(result.keypoints, 3)}

    def as_text(self, result: Pose) -> list[str]:
        return [f"{len(result.keypoints)} keypoints"]

    def draw(self, rgb: np.ndarray, result: Pose, font: Path) -> "Image":
        from preproc_gen.inference.output.boxes import draw_pose

        return draw_pose(rgb, result)
