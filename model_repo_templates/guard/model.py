"""Fails a bad request alone. Inside DALI it would fail every request batched with it."""

import json
from typing import Any

import headers
import numpy as np
import triton_python_backend_utils as pb_utils
from base64_text import decoded


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        self._limits = headers.UploadLimits(**json.loads(parameters["settings"]["string_value"]))

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        images = pb_utils.get_input_tensor_by_name(request, "image").as_numpy()
        size = pb_utils.get_input_tensor_by_name(request, "size")
        is_text = images.dtype.kind in "OS"
        files = []
        for index, image in enumerate(images):
            try:
                files.append(np.frombuffer(decoded(image[0]), np.uint8) if is_text else image)
                self._check(files[-1], None if size is None else size.as_numpy()[index])
            except (headers.Refused, ValueError) as reason:
                which = f" (image {index} of the request)" if len(images) > 1 else ""
                message = f"image refused: {reason}{which}"
                error = pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
                return pb_utils.InferenceResponse(error=error)
        if is_text:
            longest = max(map(len, files))
            images = np.stack([np.pad(file, (0, longest - len(file))) for file in files])
        return pb_utils.InferenceResponse([pb_utils.Tensor("checked_image", images)])

    def _check(self, image: np.ndarray, size: np.ndarray | None) -> None:
        limits = self._limits
        if image.ndim == 1:
            _, width, height, _ = limits.screen(image.tobytes())
        else:
            *_, depth, height, width, _ = (1, 1, *image.shape)
            limits.check_area(width, height, depth)
        if size is not None and not 1 <= size.min() <= size.max() <= limits.max_size:
            raise headers.Refused(
                f"the requested size must be from 1 to {limits.max_size} on each side"
            )
        limits.check_output(width, height, None if size is None else int(size.max()))
