"""Files or arrays in, the network's input out. Each request succeeds or fails alone."""

from typing import Any

import cv2
import triton_python_backend_utils as pb_utils
from preprocessing import Pipeline


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # The instances already fill the cores.
        cv2.setNumThreads(1)
        self._pipeline = Pipeline()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        try:
            outputs = self._pipeline.run_request(inputs, request.requested_output_names())
        except ValueError as problem:
            error = pb_utils.TritonError(str(problem), pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        return pb_utils.InferenceResponse([pb_utils.Tensor(*output) for output in outputs.items()])
