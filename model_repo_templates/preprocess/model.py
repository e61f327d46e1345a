"""Files or arrays in, the network's input out. Each request succeeds or fails alone."""

from typing import Any

import cv2
import triton_python_backend_utils as pb_utils
from outcomes import Outcomes
from preprocessing import Pipeline


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # The instances already fill the cores.
        cv2.setNumThreads(1)
        self._pipeline = Pipeline()
        self._outcomes = Outcomes(args["model_name"])

    def execute(self, requests: list[Any]) -> list[Any]:
        return self._outcomes.respond(requests, self._preprocessed)

    def _preprocessed(self, request: Any) -> list[Any]:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        outputs = self._pipeline.run_request(inputs, request.requested_output_names())
        return [pb_utils.Tensor(*output) for output in outputs.items()]
