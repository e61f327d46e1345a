"""From a decoder's candidates to an image's detections."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..decoder import Decoder, Port, Roles, Tensors, labels_of, refuse_unless, with_rank
from ..geometry import Geometry, Units
from ..suppression import nms

STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


class Candidates(NamedTuple):
    boxes_xyxy: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    # "pixels" are the canvas's, unless the network is told how to scale them to the source.
    units: Units | Literal["pixels"] = "pixels"


class BoxDecoder(Decoder):
    head = "boxes"

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        """The boxes that score above the threshold."""
        raise NotImplementedError

    def meaningful(self, outputs: Tensors) -> Tensors:
        """The outputs without any rows that the network leaves undefined."""
        return outputs

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        self._check(requested)
        settings = {**settings, **requested}
        outputs = self.meaningful(outputs)
        # NaN passes no threshold, so it would look like an empty scene.
        peaks = {role: values.max(initial=0) for role, values in outputs.items()}
        refuse_unless(not np.isnan([*peaks.values()]).any() and peaks.get("logits") != np.inf)
        found = self.candidates(outputs, geometry.canvas, settings["score_threshold"])
        order = np.argsort(-found.scores, kind="stable")
        limit = settings["max_detections"]
        if not self.model_selects:
            groups = np.zeros(len(order)) if settings["class_agnostic"] else found.classes[order]
            order = order[nms(found.boxes_xyxy[order], groups, settings["iou_threshold"], limit)]
        order = order[:limit]
        corners_xy = found.boxes_xyxy[order].reshape(-1, 2, 2)
        refuse_unless(np.isfinite(corners_xy).all() and np.isfinite(found.scores).all())
        corners_xy = geometry.clipped(geometry.to_source(corners_xy, _units(found, settings)))
        classes = found.classes[order].astype(np.int32)
        return {
            "boxes": corners_xy.reshape(-1, 4).astype(np.float32),
            "scores": found.scores[order].astype(np.float32),
            "classes": classes,
            "count": np.array([len(order)], np.int32),
            "labels": labels_of(classes, settings["labels"]),
        }

    def _check(self, requested: Mapping[str, float]) -> None:
        for name, value in requested.items():
            if not 0 <= value <= 1:
                raise ValueError(f"{name} is {value:g}; it must be from 0 to 1")
        if self.model_selects and "iou_threshold" in requested:
            raise ValueError(
                "iou_threshold has no effect, because this model selects its own boxes and no "
                "NMS follows it; leave it out"
            )


def _units(found: Candidates, settings: Mapping[str, Any]) -> Units:
    if found.units == "pixels":
        return settings["boxes_in"]
    # Only a mask tells a network where the content ends.
    if found.units == "fraction of content" and not settings["masked"]:
        return "fraction of canvas"
    return found.units


def corners(boxes_cxcywh: np.ndarray) -> np.ndarray:
    centres, halves = boxes_cxcywh[:, :2], boxes_cxcywh[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves])


def only_table(outputs: Sequence[Port]) -> Port | None:
    tables = with_rank(outputs, 3)
    return tables[0] if len(tables) == 1 else None


def box_output(outputs: Sequence[Port]) -> Port | None:
    boxes = [port for port in with_rank(outputs, 3) if port.shape[2] == 4 or "box" in port.name]
    boxes = [port for port in boxes if port.name == "pred_boxes"] or boxes
    boxes = [port for port in boxes if port.name != "logits"]
    return boxes[0] if len(boxes) == 1 else None


def query_roles(outputs: Sequence[Port]) -> Roles | None:
    """A transformer's logits and boxes."""
    boxes, tables = box_output(outputs), with_rank(outputs, 3)
    logits = [port for port in tables if port.name == "logits"]
    logits = logits or [port for port in tables if port != boxes]
    return {"logits": logits[0], "boxes": boxes} if boxes and len(logits) == 1 else None


def fits_grid(
    candidates: int,
    values: int,
    canvas: tuple[int, int],
    stride_sets: Sequence[Sequence[int]] = STRIDE_SETS,
    anchors: Sequence[int] = (1,),
) -> bool:
    """Whether a head with one of these sets of strides makes that many candidates."""
    if candidates == -1 or -1 in canvas:
        return values != -1 or candidates == -1
    cells = [
        sum(math.ceil(canvas[0] / stride) * math.ceil(canvas[1] / stride) for stride in strides)
        for strides in stride_sets
    ]
    return any(candidates == count * each for count in cells for each in anchors)
