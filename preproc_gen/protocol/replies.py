"""What the SDK returns for each image."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError, SetupError
from preproc_gen.protocol.geometry import Geometry, from_output
from preproc_gen.protocol.masks import PackedMask, unpack
from preproc_gen.protocol.transport import Tensors
from preproc_gen.runtime.refusals import Refused

NOT_FINITE = "the model answered with NaN or infinity; check its weights and its precision"


class OffContract(Exception):
    """A reply is not what the pipeline's contract promised."""


@dataclass(frozen=True, eq=False)
class Preprocessed:
    """What the network receives. The arrays are read-only views of the server's reply."""

    pixels: np.ndarray
    geometry: Geometry
    mask: np.ndarray | None
    layout: str


@dataclass(frozen=True, eq=False)
class Detections:
    """Best first. `boxes` are x1, y1, x2, y2 in the pixels of the upright source image."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    labels: list[str]
    geometry: Geometry
    #: [N, P, 3]: x, y and score. Like `corners` and `masks`, None where the model has none.
    keypoints: np.ndarray | None = None
    #: [N, 4, 2], of a rotated box. `boxes` then holds the upright box around it.
    corners: np.ndarray | None = None
    packed_masks: list[PackedMask] | None = field(default=None, repr=False)
    #: By a later stage's name, for each box: that stage's own result, or None.
    stages: dict[str, list[Any]] = field(default_factory=dict)
    #: Whether a limit, such as `model.max_detections`, left out objects that passed the threshold.
    truncated: bool = False

    @cached_property
    def masks(self) -> np.ndarray | None:
        """bool [N, H, W] at the source's size, expanded when first read."""
        if self.packed_masks is None:
            return None
        masks = np.zeros((len(self), self.geometry.source_height, self.geometry.source_width), bool)
        for mask, packed in zip(masks, self.packed_masks, strict=True):
            place, inside = packed.in_box()
            mask[place] = inside
        return masks

    def __len__(self) -> int:
        return len(self.scores)

    def to_supervision(self) -> Any:
        """As a `supervision.Detections`, for its annotators, trackers and slicer."""
        try:
            import supervision
        except ImportError as error:
            raise SetupError("This needs supervision. Run: pip install supervision") from error
        data: dict[str, Any] = {"class_name": np.array(self.labels, str)}
        if self.corners is not None:
            data["xyxyxyxy"] = self.corners.copy()
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.classes.astype(int),
            mask=self.masks,
            data=data,
        )


@dataclass(frozen=True, eq=False)
class Classification:
    """The top classes, best first."""

    scores: np.ndarray
    classes: np.ndarray
    labels: list[str]


@dataclass(frozen=True, eq=False)
class Text:
    """Lines in reading order. `corners` is [N, 4, 2], clockwise from each line's top left."""

    texts: list[str]
    scores: np.ndarray
    corners: np.ndarray
    #: Whether a limit, such as `model.max_detections`, left out lines.
    truncated: bool = False

    def __len__(self) -> int:
        return len(self.texts)


@dataclass(frozen=True, eq=False)
class Pose:
    """`keypoints` is [P, 3]: x and y in the source image's pixels, and a score."""

    keypoints: np.ndarray


@dataclass(frozen=True, eq=False)
class ClassMap:
    """`classes` is int16 [H, W] at the source's size. `labels` names the classes that are in it."""

    classes: np.ndarray
    labels: dict[int, str]
    geometry: Geometry


@dataclass(frozen=True, eq=False)
class DepthMap:
    """`values` is float32 [H, W] at the source's size, in the model's own units."""

    values: np.ndarray
    geometry: Geometry


def _geometry(contract: Contract, outputs: Tensors, options: Tensors) -> Geometry:
    return from_output(outputs[tensors.GEOMETRY], contract.fit, options.get(tensors.SIZE))


def preprocessed(contract: Contract, outputs: Tensors, options: Tensors) -> Preprocessed:
    pixels, where = outputs[tensors.PIXELS], _geometry(contract, outputs, options)
    if (
        pixels.shape[tensors.channel_axis(contract.layout, pixels.ndim - 1)]
        != contract.tensor_channels
    ):
        raise OffContract
    return Preprocessed(pixels, where, outputs.get(tensors.MASK), contract.layout)


def _names(numbers: Iterable[int], labels: Sequence[str] | None) -> list[str]:
    labels = labels or ()
    return [labels[number] if 0 <= number < len(labels) else str(number) for number in numbers]


def _is_truncated(outputs: Mapping[str, np.ndarray]) -> bool:
    """Read the `truncated` output, which pipelines from before version 0.4 do not have."""
    return bool(np.any(outputs.get(tensors.TRUNCATED, False)))


def detections_in(
    outputs: Mapping[str, np.ndarray],
    labels: Sequence[str] | None = None,
    geometry: Geometry | None = None,
) -> Detections:
    geometry = geometry or from_output(outputs[tensors.GEOMETRY], None)
    count = outputs[tensors.COUNT][0]
    names = (tensors.BOXES, tensors.SCORES, tensors.CLASSES, tensors.KEYPOINTS, tensors.CORNERS)
    columns: dict[str, Any] = {
        name: outputs[name][:count].copy() for name in names if name in outputs
    }
    if tensors.MASK_LOGITS in outputs:
        columns["packed_masks"] = unpack(dict(outputs), columns[tensors.BOXES], geometry)
    return Detections(
        **columns,
        truncated=_is_truncated(outputs),
        labels=_names(columns[tensors.CLASSES], labels),
        geometry=geometry,
    )


def detections(contract: Contract, outputs: Tensors, options: Tensors) -> Detections:
    found = detections_in(outputs, contract.labels, _geometry(contract, outputs, options))
    if tensors.LABELS in outputs and _texts(outputs[tensors.LABELS][: len(found)]) != found.labels:
        raise OffContract
    _attach_stages(found, contract, outputs)
    return found


def stage_answers(name: str, outputs: Mapping[str, np.ndarray]) -> dict[tuple[int, int], Tensors]:
    """Each region's tensors, by its parent: which of the detector's answers, and which box."""
    own = {
        key.rpartition(".")[2]: rows
        for key, rows in outputs.items()
        if key.rpartition(".")[0] == name and not key.endswith(f".{tensors.PIXELS}")
    }
    return {
        (row, box): {key: rows[index] for key, rows in own.items()}
        for index, (row, box) in enumerate(own[tensors.PARENT].tolist())
        if row >= 0
    }


def _attach_stages(first: Detections, contract: Contract, outputs: Tensors) -> None:
    results: dict[str | None, list[Any]] = {None: [first]}
    for stage in contract.stages:
        parents, results[stage.name] = results[stage.detector], []
        for each in parents:
            each.stages[stage.name] = [None] * len(each)
        for (row, box), own in stage_answers(stage.name, outputs).items():
            if stage.result == "boxes":
                result: Any = detections_in(own, stage.labels, first.geometry)
            else:
                result = _IN_REGIONS[stage.result](contract, own, {})
            parents[row].stages[stage.name][box] = result
            results[stage.name].append(result)


def text(contract: Contract, outputs: Tensors, options: Tensors) -> Text:
    texts, scores, corners = (
        outputs[name][: outputs[tensors.COUNT][0]].copy()
        for name in (tensors.TEXTS, tensors.SCORES, tensors.CORNERS)
    )
    return Text(_texts(texts), scores, corners, _is_truncated(outputs))


def pose(contract: Contract, outputs: Tensors, options: Tensors) -> Pose:
    return Pose(outputs[tensors.KEYPOINTS].copy())


def vector(
    contract: Contract, outputs: Tensors, options: Tensors, normalize: bool = False
) -> np.ndarray:
    values = outputs[tensors.VECTOR].copy()
    if normalize and not values.any():
        raise Refused("its vector is all zeros, and so has no direction to normalise")
    return values / np.float32(np.linalg.norm(values.astype(float))) if normalize else values


def _at_source_size(values: np.ndarray, geometry: Geometry) -> np.ndarray:
    """A batch pads its maps to the largest."""
    return values[: geometry.source_height, : geometry.source_width].copy()


def class_map(contract: Contract, outputs: Tensors, options: Tensors) -> ClassMap:
    where = _geometry(contract, outputs, options)
    classes = _at_source_size(outputs[tensors.CLASS_MAP], where)
    present = np.unique(classes).tolist()
    names = dict(zip(present, _names(present, contract.labels), strict=True))
    return ClassMap(classes, names | ({-1: "no class"} if -1 in names else {}), where)


def depth_map(contract: Contract, outputs: Tensors, options: Tensors) -> DepthMap:
    where = _geometry(contract, outputs, options)
    return DepthMap(_at_source_size(outputs[tensors.DEPTH_MAP], where), where)


def classification(contract: Contract, outputs: Tensors, options: Tensors) -> Classification:
    scores = outputs[tensors.SCORES]
    return Classification(scores, outputs[tensors.CLASSES], _texts(outputs[tensors.LABELS]))


def finite_outputs(contract: Contract, outputs: Tensors, options: Tensors) -> Tensors:
    """Return a network's raw outputs, and refuse them if they hold NaN or infinity."""
    for values in outputs.values():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise Refused(NOT_FINITE)
    return outputs


def _texts(values: np.ndarray) -> list[str]:
    return [value.decode() for value in values]


_IN_REGIONS: dict[str, Callable[[Contract, Tensors, Tensors], object]] = {
    "classes": classification,
    "vectors": vector,
    "text": text,
    "points": pose,
}


def collate(results: Iterable[Preprocessed]) -> tuple[np.ndarray, np.ndarray]:
    """One batch, padded with zeros at the bottom and right, and its int64 mask."""
    items = list(results)
    if not items:
        raise InputError("collate needs at least one result.")
    shape = np.max([item.pixels.shape for item in items], axis=0).tolist()
    batch = np.zeros((len(items), *shape), items[0].pixels.dtype)
    del shape[tensors.channel_axis(items[0].layout, len(shape) - 1)]
    mask = np.zeros((len(items), *shape), np.int64)
    for index, item in enumerate(items):
        batch[(index, *map(slice, item.pixels.shape))] = item.pixels
        where = item.geometry
        spans: Any = (
            (where.front, where.resized_depth, where.canvas_depth),
            (where.top, where.resized_height, where.canvas_height),
            (where.left, where.resized_width, where.canvas_width),
        )[-len(shape) :]
        inside = [
            slice(max(round(start), 0), min(round(start + length), end))
            for start, length, end in spans
        ]
        mask[(index, *inside)] = 1
    return batch, mask
