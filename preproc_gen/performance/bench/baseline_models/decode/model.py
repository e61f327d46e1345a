from typing import Any

import cv2
import numpy as np
import simplejpeg
import triton_python_backend_utils as pb_utils


def detections(table: np.ndarray) -> np.ndarray:
    scores = table[4:].max(axis=0)
    rows = table[:, scores > 0.25].T
    scores, classes = rows[:, 4:].max(axis=1), rows[:, 4:].argmax(axis=1)
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, 0.25, 0.45)
    return np.column_stack([boxes, scores, classes])[kept].astype(np.float32)


def best_classes(logits: np.ndarray) -> np.ndarray:
    probabilities = np.exp(logits - logits.max())
    best = np.argsort(-probabilities)[:5]
    return np.column_stack([probabilities[best] / probabilities.sum(), best]).astype(np.float32)


def class_map(logits: np.ndarray, file: np.ndarray) -> np.ndarray:
    """At the photo's size, without the padding. The cheap way: classes first, then the nearest."""
    height, width, _, _ = simplejpeg.decode_jpeg_header(file)
    side = logits.shape[1]
    rows, columns = (round(side * each / max(height, width)) for each in (height, width))
    top, left = (side - rows) // 2, (side - columns) // 2
    classes = logits[:, top : top + rows, left : left + columns].argmax(axis=0).astype(np.int16)
    return cv2.resize(classes, (width, height), interpolation=cv2.INTER_NEAREST)


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        cv2.setNumThreads(1)

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for request in requests:
            inputs = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
            output = inputs["logits"]
            if output.ndim == 3:
                answer = class_map(output, inputs["image"])
            else:
                answer = detections(output) if output.ndim == 2 else best_classes(output)
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("answer", answer[None])]))
        return responses
