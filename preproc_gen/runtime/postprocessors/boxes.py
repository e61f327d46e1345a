"""From a layout's candidates to an image's detections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..operation import ModelFault, Tensors
from ..refusals import BadRequest
from .base import Outputs, Postprocessor, are_probabilities, are_whole, labels_of, refuse_unless
from .geometry import Geometry, Units
from .layout import Candidates, Layout
from .masks import packed_masks
from .suppression import nms, rotated_nms


@dataclass(frozen=True)
class BoxPostprocessor(Postprocessor):
    decoder: str
    layout: Layout
    score_threshold: float
    iou_threshold: float
    class_agnostic: bool
    max_detections: int
    labels: Sequence[str] | None
    # What the layout's "pixels" are.
    boxes_in: Units
    # Whether the network is given a mask of the padding.
    masked: bool

    def share(self, outputs: Outputs, index: int) -> Outputs:
        return self.layout.share(outputs, index)

    def for_request(self, options: Mapping[str, float]) -> "BoxPostprocessor":
        for name, value in options.items():
            if not 0 <= value <= 1:
                raise BadRequest(f"{name} is {value:g}; it must be from 0 to 1")
        if not self.layout.nms and "iou_threshold" in options:
            raise BadRequest(
                "iou_threshold has no effect, because this model selects its own boxes and no "
                "NMS follows it; leave it out"
            )
        return replace(
            self,
            score_threshold=options.get("score_threshold", self.score_threshold),
            iou_threshold=options.get("iou_threshold", self.iou_threshold),
        )

    def answer(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        # NaN passes no threshold, so it would look like an empty scene.
        peaks = {role: values.max(initial=0) for role, values in outputs.items()}
        refuse_unless(not np.isnan([*peaks.values()]).any() and peaks.get("logits") != np.inf)
        found = self.layout.candidates(outputs, geometry.canvas, self.score_threshold)
        found = self._best(found)
        refuse_unless(
            all(np.isfinite(each).all() for each in found if isinstance(each, np.ndarray))
        )
        if not are_probabilities(found.scores) or not are_whole(found.classes):
            raise ModelFault(
                f"the decoder {self.decoder} does not fit this model: it finds a score "
                "above 1, or a class that is no whole number; generate it with another --decoder"
            )
        units, extras = self._units(found), {}
        points_xy = found.boxes_xyxy.reshape(-1, 2, 2)
        if self.layout.extra == "corners":
            extras["corners"] = geometry.to_source(_turned(found), units).astype(np.float32)
            points_xy = np.stack([extras["corners"].min(axis=1), extras["corners"].max(axis=1)], 1)
        else:
            points_xy = geometry.to_source(points_xy, units)
        found = found._replace(boxes_xyxy=geometry.clipped(points_xy).reshape(-1, 4).astype("f4"))
        if found.extras is not None and self.layout.extra == "keypoints":
            extras["keypoints"] = found.extras.astype(np.float32)
            placed = geometry.to_source(found.extras[..., :2], units)
            extras["keypoints"][..., :2] = (
                geometry.clipped(placed) if self.layout.clips_points else placed
            )
        elif found.extras is not None and self.layout.extra == "masks":
            refuse_unless(np.isfinite(peaks["prototypes"]))
            kept, extras = packed_masks(
                found.extras, outputs["prototypes"], found.boxes_xyxy, geometry
            )
            found = found.take(kept)
        classes = found.classes.astype(np.int32)
        return extras | {
            "boxes": found.boxes_xyxy,
            "scores": found.scores.astype(np.float32),
            "classes": classes,
            "count": np.array([len(classes)], np.int32),
            "labels": labels_of(classes, self.labels),
        }

    def _best(self, found: Candidates) -> Candidates:
        found, limit = found.take(np.argsort(-found.scores, kind="stable")), self.max_detections
        if not self.layout.nms:
            return found.take(np.arange(min(len(found.scores), limit)))
        groups = np.zeros(len(found.classes)) if self.class_agnostic else found.classes
        if self.layout.extra != "corners":
            return found.take(nms(found.boxes_xyxy, groups, self.iou_threshold, limit))
        starts, ends = found.boxes_xyxy[:, :2], found.boxes_xyxy[:, 2:]
        rotated = np.column_stack([(starts + ends) / 2, ends - starts, np.asarray(found.extras)])
        return found.take(rotated_nms(rotated, groups, self.iou_threshold, limit))

    def _units(self, found: Candidates) -> Units:
        if found.units == "pixels":
            return self.boxes_in
        # Only a mask tells a network where the content ends.
        if found.units == "fraction of content" and not self.masked:
            return "fraction of canvas"
        return found.units


def _turned(found: Candidates) -> np.ndarray:
    """[N, 4, 2], in Ultralytics' order. The angle is clockwise on screen."""
    starts, ends = found.boxes_xyxy[:, None, :2], found.boxes_xyxy[:, None, 2:]
    x, y = np.moveaxis((ends - starts) / 2 * [[1, 1], [1, -1], [-1, -1], [-1, 1]], -1, 0)
    angle = np.asarray(found.extras)[:, None]
    cos, sin = np.cos(angle), np.sin(angle)
    return (starts + ends) / 2 + np.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)
