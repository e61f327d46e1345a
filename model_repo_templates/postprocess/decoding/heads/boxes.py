"""From a decoder's candidates to an image's detections."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..decoder import (
    Decoder,
    Evidence,
    ModelFault,
    Port,
    Roles,
    Tensors,
    are_chances,
    are_whole,
    labels_of,
    refuse_unless,
    with_rank,
)
from ..geometry import Geometry, Units
from ..suppression import nms, rotated_nms
from .masks import packed_masks

STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


class Candidates(NamedTuple):
    # For rotated boxes, before they are turned about their centres.
    boxes_xyxy: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    # "pixels" are the canvas's, unless the network is told how to scale them to the source.
    units: Units | Literal["pixels"] = "pixels"
    # Each box's row of mask coefficients, [P, 3] of keypoints, or angle.
    extras: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Candidates":
        extras = None if self.extras is None else self.extras[rows]
        return Candidates(
            self.boxes_xyxy[rows], self.scores[rows], self.classes[rows], self.units, extras
        )


class BoxDecoder(Decoder):
    head = "boxes"
    # What each box comes with: "masks", "keypoints" or "corners".
    extra: str | None = None
    # The number of its first real class.
    first_class = 0

    def candidates(self, outputs: Tensors, canvas: tuple[int, int], threshold: float) -> Candidates:
        """The boxes that score above the threshold."""
        raise NotImplementedError

    def doubt(self, roles: Roles, samples: Sequence[Tensors], evidence: Evidence) -> str | None:
        unread = [port for port in with_rank(evidence.outputs, 4) if port not in roles.values()]
        return f"it would leave out the maps in '{unread[0].name}'" if unread else None

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        self._check(requested)
        settings = {**settings, **requested}
        # NaN passes no threshold, so it would look like an empty scene.
        peaks = {role: values.max(initial=0) for role, values in outputs.items()}
        refuse_unless(not np.isnan([*peaks.values()]).any() and peaks.get("logits") != np.inf)
        found = self.candidates(outputs, geometry.canvas, settings["score_threshold"])
        found = self._best(found, settings)
        refuse_unless(
            all(np.isfinite(each).all() for each in found if isinstance(each, np.ndarray))
        )
        if not are_chances(found.scores) or not are_whole(found.classes):
            raise ModelFault(
                f"the decoder {settings['decoder']} does not fit this model: it finds a score "
                "above 1, or a class that is no whole number; generate it with another --decoder"
            )
        units, extras = _units(found, settings), {}
        points_xy = found.boxes_xyxy.reshape(-1, 2, 2)
        if self.extra == "corners":
            extras["corners"] = geometry.to_source(_turned(found), units).astype(np.float32)
            points_xy = np.stack([extras["corners"].min(axis=1), extras["corners"].max(axis=1)], 1)
        else:
            points_xy = geometry.to_source(points_xy, units)
        found = found._replace(boxes_xyxy=geometry.clipped(points_xy).reshape(-1, 4).astype("f4"))
        if found.extras is not None and self.extra == "keypoints":
            extras["keypoints"] = found.extras.astype(np.float32)
            extras["keypoints"][..., :2] = geometry.clipped(
                geometry.to_source(found.extras[..., :2], units)
            )
        elif found.extras is not None and self.extra == "masks":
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
            "labels": labels_of(classes, settings["labels"]),
        }

    def _best(self, found: Candidates, settings: Mapping[str, Any]) -> Candidates:
        found, limit = (
            found.take(np.argsort(-found.scores, kind="stable")),
            settings["max_detections"],
        )
        if self.model_selects:
            return found.take(np.arange(min(len(found.scores), limit)))
        groups = np.zeros(len(found.classes)) if settings["class_agnostic"] else found.classes
        if self.extra != "corners":
            return found.take(nms(found.boxes_xyxy, groups, settings["iou_threshold"], limit))
        starts, ends = found.boxes_xyxy[:, :2], found.boxes_xyxy[:, 2:]
        rotated = np.column_stack([(starts + ends) / 2, ends - starts, np.asarray(found.extras)])
        return found.take(rotated_nms(rotated, groups, settings["iou_threshold"], limit))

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


def _turned(found: Candidates) -> np.ndarray:
    """[N, 4, 2], in Ultralytics' order. The angle is clockwise on screen."""
    starts, ends = found.boxes_xyxy[:, None, :2], found.boxes_xyxy[:, None, 2:]
    x, y = np.moveaxis((ends - starts) / 2 * [[1, 1], [1, -1], [-1, -1], [-1, 1]], -1, 0)
    angle = np.asarray(found.extras)[:, None]
    cos, sin = np.cos(angle), np.sin(angle)
    return (starts + ends) / 2 + np.stack([x * cos - y * sin, x * sin + y * cos], axis=-1)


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


def beyond_fractions(boxes: np.ndarray) -> str | None:
    largest = np.abs(boxes).max(initial=0)
    return f"its boxes reach {largest:.4g}, so they are not fractions" if largest > 2 else None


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
