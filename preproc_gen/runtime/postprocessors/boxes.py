"""This module turns a detector's candidate boxes into the detections of one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..operation import ModelFault, Tensors
from ..refusals import BadRequest
from .base import Outputs, Postprocessor, are_probabilities, are_whole, labels_of, require_finite
from .geometry import Geometry, Units
from .layout import Candidates, Layout
from .masks import pack_masks
from .suppression import nms, rotated_nms


@dataclass(frozen=True)
class BoxPostprocessor(Postprocessor):
    """Applies the score threshold and NMS, and maps the boxes back to the source image."""

    # The decoder's name, for error messages.
    decoder: str
    layout: Layout
    score_threshold: float
    iou_threshold: float
    class_agnostic: bool
    max_detections: int
    labels: Sequence[str] | None
    # Whether boxes that the layout gives in "pixels" are in those of the canvas or of the source.
    boxes_in: Units
    # Whether the network receives a mask of the padding.
    masked: bool
    # The number of rows in the network's own top-k table, if it has one of a fixed size.
    top_k_rows: int | None = None

    def outputs_for_image(self, outputs: Outputs, index: int) -> Outputs:
        """Return the part of a batch's outputs that belongs to one image."""
        return self.layout.outputs_for_image(outputs, index)

    def for_request(self, options: Mapping[str, float]) -> "BoxPostprocessor":
        """Return a copy that uses the thresholds of one request. Raises BadRequest."""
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

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Return one image's detections, best first. Raises ModelFault for unusable outputs."""
        # NaN passes no threshold, so without this check it would look like an empty scene.
        maxima = {role: values.max(initial=0) for role, values in outputs.items()}
        has_nan = np.isnan(list(maxima.values())).any()
        require_finite(not has_nan and maxima.get("logits") != np.inf)

        candidates = self.layout.candidates(outputs, geometry.canvas, self.score_threshold)
        # When every row of the network's table passes, the network had no room for more objects.
        table_is_full = len(candidates.scores) == self.top_k_rows
        selected, exceeds_limit = self._select(candidates)
        self._check(selected)

        selected, extras = self._map_to_source(selected, geometry)
        if selected.extras is not None and self.layout.extra == "masks":
            require_finite(np.isfinite(maxima["prototypes"]))
            nonempty_rows, extras = pack_masks(
                selected.extras, outputs["prototypes"], selected.boxes_xyxy, geometry
            )
            selected = selected.take(nonempty_rows)
        classes = selected.classes.astype(np.int32)
        return extras | {
            "boxes": selected.boxes_xyxy,
            "scores": selected.scores.astype(np.float32),
            "classes": classes,
            "count": np.array([len(classes)], np.int32),
            "labels": labels_of(classes, self.labels),
            "truncated": np.array([table_is_full or exceeds_limit]),
        }

    def _select(self, candidates: Candidates) -> tuple[Candidates, bool]:
        """Return the best boxes after NMS, and whether `max_detections` left any out."""
        candidates = candidates.take(np.argsort(-candidates.scores, kind="stable"))
        # One box beyond the limit is enough to show that the limit had an effect.
        limit = self.max_detections + 1
        # A box suppresses only boxes of its own group.
        groups = np.zeros(len(candidates.classes)) if self.class_agnostic else candidates.classes
        if not self.layout.nms:
            rows = np.arange(len(candidates.scores))
        elif self.layout.extra == "corners":
            starts, ends = candidates.boxes_xyxy[:, :2], candidates.boxes_xyxy[:, 2:]
            angles = np.asarray(candidates.extras)
            boxes_xywha = np.column_stack([(starts + ends) / 2, ends - starts, angles])
            rows = rotated_nms(boxes_xywha, groups, self.iou_threshold, limit)
        else:
            rows = nms(candidates.boxes_xyxy, groups, self.iou_threshold, limit)
        return candidates.take(rows[: self.max_detections]), len(rows) > self.max_detections

    def _check(self, selected: Candidates) -> None:
        """Raise ModelFault if the selected rows cannot be detections."""
        arrays = [column for column in selected if isinstance(column, np.ndarray)]
        require_finite(all(np.isfinite(array).all() for array in arrays))
        if not are_probabilities(selected.scores) or not are_whole(selected.classes):
            raise ModelFault(
                f"the decoder {self.decoder} does not fit this model: it finds a score "
                "above 1, or a class that is not a whole number; generate the pipeline with "
                "another --decoder"
            )

    def _map_to_source(
        self, selected: Candidates, geometry: Geometry
    ) -> tuple[Candidates, Tensors]:
        """Return the boxes in source pixels, and their `corners` or `keypoints` tensor."""
        units = self._actual_units(selected)
        extras = {}
        # `box_ends` is [N, 2, 2]: the top left and the bottom right point of each upright box.
        if self.layout.extra == "corners":
            corners = geometry.to_source(_rotated_corners(selected), units).astype(np.float32)
            extras["corners"] = corners
            box_ends = np.stack([corners.min(axis=1), corners.max(axis=1)], axis=1)
        else:
            box_ends = geometry.to_source(selected.boxes_xyxy.reshape(-1, 2, 2), units)
        if selected.extras is not None and self.layout.extra == "keypoints":
            points_xy = geometry.to_source(selected.extras[..., :2], units)
            if self.layout.clips_points:
                points_xy = geometry.clipped(points_xy)
            extras["keypoints"] = selected.extras.astype(np.float32)
            extras["keypoints"][..., :2] = points_xy
        boxes_xyxy = geometry.clipped(box_ends).reshape(-1, 4).astype(np.float32)
        return selected._replace(boxes_xyxy=boxes_xyxy), extras

    def _actual_units(self, candidates: Candidates) -> Units:
        """Return the coordinate system that the candidates' boxes are really in."""
        if candidates.units == "pixels":
            return self.boxes_in
        # Without a mask, a network cannot know where the image ends and the padding begins.
        if candidates.units == "fraction of content" and not self.masked:
            return "fraction of canvas"
        return candidates.units


def _rotated_corners(candidates: Candidates) -> np.ndarray:
    """Return the [N, 4, 2] corners of rotated boxes, in Ultralytics' order.

    The angles are in radians, clockwise on the screen.
    """
    starts, ends = candidates.boxes_xyxy[:, None, :2], candidates.boxes_xyxy[:, None, 2:]
    offsets = (ends - starts) / 2 * [[1, 1], [1, -1], [-1, -1], [-1, 1]]
    x, y = offsets[..., 0], offsets[..., 1]
    angles = np.asarray(candidates.extras)[:, None]
    cos, sin = np.cos(angles), np.sin(angles)
    return (starts + ends) / 2 + np.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)
