"""This Triton model decodes a network's output, as a careful person would write it by hand."""

import json
from typing import Any

import cv2
import numpy as np
import simplejpeg
import triton_python_backend_utils as pb_utils

_SCORE_THRESHOLD, _IOU_THRESHOLD = 0.25, 0.45


def detections(predictions: np.ndarray) -> np.ndarray:
    """Return the boxes, scores and classes that survive NMS, from YOLOv8's output."""
    scores = predictions[4:].max(axis=0)
    rows = predictions[:, scores > _SCORE_THRESHOLD].T
    scores, classes = rows[:, 4:].max(axis=1), rows[:, 4:].argmax(axis=1)
    # YOLOv8 gives a box's centre and size, and OpenCV takes its top left corner and size.
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, _SCORE_THRESHOLD, _IOU_THRESHOLD)
    return np.column_stack([boxes, scores, classes])[kept].astype(np.float32)


def top_classes(logits: np.ndarray) -> np.ndarray:
    """Return the probability and the number of the five best classes."""
    probabilities = np.exp(logits - logits.max())
    best = np.argsort(-probabilities)[:5]
    return np.column_stack([probabilities[best] / probabilities.sum(), best]).astype(np.float32)


def class_map(logits: np.ndarray, file: np.ndarray, interpolates: bool) -> np.ndarray:
    """Return each pixel's class at the photo's size, without the letterbox's padding."""
    height, width, _, _ = simplejpeg.decode_jpeg_header(file)
    side = logits.shape[1]
    rows, columns = (round(side * length / max(height, width)) for length in (height, width))
    top, left = (side - rows) // 2, (side - columns) // 2
    content = logits[:, top : top + rows, left : left + columns]
    if not interpolates:
        # This is the cheap way, which gives blocky edges.
        classes = content.argmax(axis=0).astype(np.int16)
        return cv2.resize(classes, (width, height), interpolation=cv2.INTER_NEAREST)
    # Training code resizes the logits before the argmax. One class at a time is the fastest way.
    highest = cv2.resize(content[0], (width, height))
    resized, classes = np.empty_like(highest), np.zeros((height, width), np.int16)
    for number in range(1, len(content)):
        cv2.resize(content[number], (width, height), resized)
        classes[resized > highest] = number
        np.maximum(highest, resized, out=highest)
    return classes


class TritonPythonModel:
    """Decodes detections, classes or a class map, by the number of axes that the output has."""

    def initialize(self, args: dict[str, str]) -> None:
        """Read the config, and limit OpenCV to one thread, as the instances fill the cores."""
        cv2.setNumThreads(1)
        parameters = json.loads(args["model_config"])["parameters"]
        self._interpolates = parameters["interpolates"]["string_value"] == "True"

    def execute(self, requests: list[Any]) -> list[Any]:
        """Return one response for each request."""
        responses = []
        for request in requests:
            inputs = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
            logits = inputs["logits"]
            if logits.ndim == 3:
                result = class_map(logits, inputs["image"], self._interpolates)
            elif logits.ndim == 2:
                result = detections(logits)
            else:
                result = top_classes(logits)
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("result", result[None])]))
        return responses
