"""What the SDK returns for each image."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from preproc_gen import tensors
from preproc_gen.client.contract import Contract
from preproc_gen.client.geometry import Geometry, from_output
from preproc_gen.client.transport import Tensors
from preproc_gen.errors import InputError, SetupError
from preproc_gen.headers import Refused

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

    def __len__(self) -> int:
        return len(self.scores)

    def to_supervision(self) -> Any:
        """As a `supervision.Detections`, for its annotators, trackers and slicer."""
        try:
            import supervision
        except ImportError as error:
            raise SetupError("This needs supervision. Run: pip install supervision") from error
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.classes.astype(int),
            data={"class_name": np.array(self.labels, str)},
        )


@dataclass(frozen=True, eq=False)
class Classification:
    """The top classes, best first."""

    scores: np.ndarray
    classes: np.ndarray
    labels: list[str]


def _geometry(contract: Contract, outputs: Tensors, options: Tensors) -> Geometry:
    return from_output(outputs[tensors.GEOMETRY], contract.fit, options.get(tensors.SIZE))


def _finite(*arrays: np.ndarray) -> None:
    """The first release's servers do not check."""
    if not all(np.isfinite(values).all() for values in arrays):
        raise Refused(NOT_FINITE)


def preprocessed(contract: Contract, outputs: Tensors, options: Tensors) -> Preprocessed:
    pixels, where = outputs[tensors.PIXELS], _geometry(contract, outputs, options)
    if pixels.shape[0 if contract.layout == "chw" else -1] != 3:
        raise OffContract
    return Preprocessed(pixels, where, outputs.get(tensors.MASK), contract.layout)


def detections(contract: Contract, outputs: Tensors, options: Tensors) -> Detections:
    count = outputs[tensors.COUNT][0]
    boxes, scores, classes = (
        outputs[name][:count].copy() for name in (tensors.BOXES, tensors.SCORES, tensors.CLASSES)
    )
    _finite(boxes, scores)
    names = contract.labels or ()
    labels = [names[number] if 0 <= number < len(names) else str(number) for number in classes]
    if tensors.LABELS in outputs and _texts(outputs[tensors.LABELS][:count]) != labels:
        raise OffContract
    return Detections(boxes, scores, classes, labels, _geometry(contract, outputs, options))


def classification(contract: Contract, outputs: Tensors, options: Tensors) -> Classification:
    scores = outputs[tensors.SCORES]
    _finite(scores)
    return Classification(scores, outputs[tensors.CLASSES], _texts(outputs[tensors.LABELS]))


def _texts(values: np.ndarray) -> list[str]:
    return [value.decode() for value in values]


def collate(results: Iterable[Preprocessed]) -> tuple[np.ndarray, np.ndarray]:
    """One batch, padded with zeros at the bottom and right, and its int64 mask."""
    items = list(results)
    if not items:
        raise InputError("collate needs at least one result.")
    sizes = [(item.geometry.canvas_height, item.geometry.canvas_width) for item in items]
    largest = np.max(sizes, axis=0).tolist()
    channels_first = items[0].layout == "chw"
    shape = (3, *largest) if channels_first else (*largest, 3)
    batch = np.zeros((len(items), *shape), items[0].pixels.dtype)
    mask = np.zeros((len(items), *largest), np.int64)
    for index, item in enumerate(items):
        batch[(index, *map(slice, item.pixels.shape))] = item.pixels
        where = item.geometry
        bottom = min(where.top + where.resized_height, where.canvas_height)
        right = min(where.left + where.resized_width, where.canvas_width)
        mask[index, max(where.top, 0) : bottom, max(where.left, 0) : right] = 1
    return batch, mask
