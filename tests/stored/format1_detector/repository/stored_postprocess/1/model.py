"""A network's raw outputs as boxes in the source image's pixels, or as the best classes."""

import json
from typing import Any

import decoders
import numpy as np
import selection
import triton_python_backend_utils as pb_utils

_NETWORK = "network_"


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        self._settings = json.loads(parameters["settings"]["string_value"])

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        try:
            classifies = self._settings["decoder"] == "classifier"
            outputs = self._classify(inputs) if classifies else self._detect(inputs)
        except ValueError as problem:
            error = pb_utils.TritonError(str(problem), pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        return pb_utils.InferenceResponse([pb_utils.Tensor(*output) for output in outputs.items()])

    def _threshold(self, inputs: dict[str, np.ndarray], name: str, index: int) -> float:
        value = float(inputs[name][index, 0]) if name in inputs else self._settings[name]
        if not 0 <= value <= 1:
            raise ValueError(f"{name} is {value:g}; it must be from 0 to 1")
        return value

    def _detect(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        settings = self._settings
        found = []
        for index, geometry in enumerate(inputs["geometry"]):
            raw = {
                name.removeprefix(_NETWORK): values[index]
                for name, values in inputs.items()
                if name.startswith(_NETWORK)
            }
            score = self._threshold(inputs, "score_threshold", index)
            iou = self._threshold(inputs, "iou_threshold", index)
            canvas = (int(geometry[6]), int(geometry[7]))
            candidates = decoders.decode(settings["decoder"], raw, canvas, score)
            found.append(
                selection.select(
                    candidates,
                    geometry,
                    iou,
                    settings["class_agnostic"],
                    settings["max_detections"],
                )
            )
        count = np.array([[len(scores)] for _, scores, _ in found], np.int32)
        # At least one row, since some clients cannot read an empty tensor.
        shape = (len(found), max(int(count.max()), 1))
        outputs = {
            "boxes": np.zeros((*shape, 4), np.float32),
            "scores": np.zeros(shape, np.float32),
            "classes": np.full(shape, -1, np.int32),
        }
        for index, columns in enumerate(found):
            for padded, values in zip(outputs.values(), columns, strict=True):
                padded[index, : len(values)] = values
        return outputs | {"count": count}

    def _classify(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        scores = inputs[_NETWORK + "logits"].astype(np.float32)
        if self._settings["softmax"]:
            scores = decoders.softmax(scores)
        classes = np.argsort(-scores, axis=1, kind="stable")[:, : self._settings["top_k"]]
        names = self._settings["labels"] or range(scores.shape[1])
        labels = [[str(names[number]).encode() for number in row] for row in classes]
        return {
            "scores": np.take_along_axis(scores, classes, axis=1),
            "classes": classes.astype(np.int32),
            "labels": np.array(labels, object),
        }
