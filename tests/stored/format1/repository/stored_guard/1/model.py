"""Fails a bad request alone. Inside DALI it would fail every request batched with it."""

import json
from typing import Any

import headers
import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        self._limits = json.loads(parameters["settings"]["string_value"])
        self._max_size = self._limits.pop("max_size")

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        images = pb_utils.get_input_tensor_by_name(request, "image").as_numpy()
        size = pb_utils.get_input_tensor_by_name(request, "size")
        for index, image in enumerate(images):
            try:
                self._check(image, None if size is None else size.as_numpy()[index])
            except headers.Refused as reason:
                which = f" (image {index} of the request)" if len(images) > 1 else ""
                message = f"image refused: {reason}{which}"
                error = pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
                return pb_utils.InferenceResponse(error=error)
        return pb_utils.InferenceResponse([pb_utils.Tensor("checked_image", images)])

    def _check(self, image: np.ndarray, size: np.ndarray | None) -> None:
        if image.ndim == 1:
            headers.screen(image.tobytes(), **self._limits)
        else:
            headers.check_area(image.shape[1], image.shape[0], self._limits["max_pixels"])
        if size is not None and not 1 <= size.min() <= size.max() <= self._max_size:
            raise headers.Refused(
                f"the requested size must be from 1 to {self._max_size} on each side"
            )
