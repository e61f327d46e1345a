"""Screens each request by itself. Inside DALI, a bad one would fail all that share its batch."""

import json
from itertools import cycle
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from base64_text import decoded
from outcomes import Outcomes
from uploads.headers import UploadLimits
from uploads.screening import screen_request


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._limits = UploadLimits(**json.loads(config["parameters"]["settings"]["string_value"]))
        self._outcomes = Outcomes(args["model_name"])
        self._fair_share = self._limits.max_batch_pixels / config["max_batch_size"]
        self._gives_lanes = any(output["name"] == "lane" for output in config["output"])
        # Triton merges only neighbouring requests whose `lane` has one length. Ordinary ones have
        # 1. A large one has a length that neither its neighbours nor another instance's can have,
        # so it runs alone, and no batch outgrows the limit.
        instance = int(args["model_instance_name"].rpartition("_")[2])
        takes_text = config["input"][0]["data_type"] == "TYPE_STRING"
        first = 2 + 8 * (2 * instance + takes_text)
        self._own_lanes = cycle(range(first, first + 8))

    def execute(self, requests: list[Any]) -> list[Any]:
        return self._outcomes.respond(requests, self._screened)

    def _screened(self, request: Any) -> list[Any]:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        images = inputs["image"]
        images = _from_base64(images) if images.dtype.kind in "OS" else images
        largest = screen_request(self._limits, images, inputs.get("size"))
        outputs = [pb_utils.Tensor("checked_image", images)]
        if self._gives_lanes:
            length = next(self._own_lanes) if largest > self._fair_share else 1
            outputs.append(pb_utils.Tensor("lane", np.zeros((len(images), length), np.uint8)))
        return outputs


def _from_base64(texts: np.ndarray) -> np.ndarray:
    files = []
    for index, (text,) in enumerate(texts):
        try:
            files.append(np.frombuffer(decoded(text), np.uint8))
        except ValueError as reason:
            which = f" (image {index} of the request)" if len(texts) > 1 else ""
            raise ValueError(f"image refused: {reason}{which}") from None
    images = np.zeros((len(files), max(map(len, files))), np.uint8)
    for row, file in zip(images, files, strict=True):
        row[: len(file)] = file
    return images
