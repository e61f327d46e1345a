"""One image's raw outputs as candidate boxes above a score."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

Outputs = Mapping[str, np.ndarray]
Size = tuple[int, int]


class Candidates(NamedTuple):
    boxes_xyxy: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    # The boxes' units: pixels of the canvas or the source, or fractions of the unpadded image.
    space: Literal["canvas", "source", "content"]
    needs_nms: bool


def _corners(boxes_cxcywh: np.ndarray) -> np.ndarray:
    centres, halves = boxes_cxcywh[:, :2], boxes_cxcywh[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves])


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _best_classes(rows: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """For rows of box, objectness and classes: those that pass, their scores and classes."""
    likely = np.flatnonzero(rows[:, 4] > threshold)
    class_scores = rows[likely, 5:]
    classes = class_scores.argmax(axis=1)
    scores = rows[likely, 4] * class_scores[np.arange(len(likely)), classes]
    passing = scores > threshold
    return likely[passing], scores[passing], classes[passing]


def _yolov5(outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    rows = outputs["predictions"]
    kept, scores, classes = _best_classes(rows, threshold)
    return Candidates(_corners(rows[kept, :4]), scores, classes, "canvas", True)


@lru_cache(maxsize=32)
def _cells(canvas: Size, count: int) -> np.ndarray:
    """The column, row and stride of each of YOLOX's predictions."""
    levels = []
    for stride in (8, 16, 32, 64):
        rows, columns = np.indices((-(-canvas[0] // stride), -(-canvas[1] // stride)))
        levels.append(np.stack([columns.ravel(), rows.ravel(), np.full(rows.size, stride)], axis=1))
        if sum(map(len, levels)) == count:
            return np.vstack(levels).astype(np.float32)
    raise ValueError(f"YOLOX does not make {count} predictions at {canvas[1]}x{canvas[0]}")


def _yolox(outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    rows = outputs["predictions"]
    kept, scores, classes = _best_classes(rows, threshold)
    cells = _cells(canvas, len(rows))[kept]
    boxes = np.hstack([rows[kept, :2] + cells[:, :2], np.exp(rows[kept, 2:4])]) * cells[:, 2:]
    return Candidates(_corners(boxes), scores, classes, "canvas", True)


def _yolov8(outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    columns = outputs["predictions"]
    scores = columns[4:].max(axis=0)
    kept = np.flatnonzero(scores > threshold)
    rows = columns.T[kept]
    return Candidates(_corners(rows), scores[kept], rows[:, 4:].argmax(axis=1), "canvas", True)


def _end2end(outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    rows = outputs["predictions"][outputs["predictions"][:, 4] > threshold]
    return Candidates(rows[:, :4], rows[:, 4], rows[:, 5], "canvas", False)


def _rtdetr_ultralytics(outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    found = _end2end(outputs, canvas, threshold)
    return found._replace(boxes_xyxy=_corners(found.boxes_xyxy) * np.tile(canvas[::-1], 2))


def _detr(outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    # The last class means "no object".
    chances = softmax(outputs["logits"])[:, :-1]
    kept = chances.max(axis=1) > threshold
    boxes = _corners(outputs["boxes"][kept])
    return Candidates(
        boxes, chances[kept].max(axis=1), chances[kept].argmax(axis=1), "content", False
    )


def _rtdetr(outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    if "scores" in outputs:
        kept = outputs["scores"] > threshold
        boxes, scores, classes = (outputs[name][kept] for name in ("boxes", "scores", "classes"))
        return Candidates(boxes, scores, classes, "source", False)
    # Exported without its post-processing: each query may carry several classes.
    chances = np.exp(-np.logaddexp(0, -outputs["logits"]))
    queries, classes = np.nonzero(chances > threshold)
    boxes = _corners(outputs["boxes"][queries])
    return Candidates(boxes, chances[queries, classes], classes, "content", False)


def _efficient_nms(outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    kept = np.flatnonzero(outputs["scores"][: int(outputs["count"][0])] > threshold)
    boxes, scores, classes = (outputs[name][kept] for name in ("boxes", "scores", "classes"))
    return Candidates(boxes, scores, classes, "canvas", False)


_DECODERS: dict[str, Callable[[Outputs, Size, float], Candidates]] = {
    "yolov5": _yolov5,
    "yolov8": _yolov8,
    "end2end": _end2end,
    "rtdetr_ultralytics": _rtdetr_ultralytics,
    "yolox": _yolox,
    "yolox_decoded": _yolov5,
    "detr": _detr,
    "rtdetr": _rtdetr,
    "efficient_nms": _efficient_nms,
}


def decode(decoder: str, outputs: Outputs, canvas: Size, threshold: float) -> Candidates:
    # Half precision overflows on the area of a box.
    widened = {name: values.astype(np.float32, copy=False) for name, values in outputs.items()}
    return _DECODERS[decoder](widened, canvas, threshold)
