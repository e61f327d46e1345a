"""A network's raw outputs as each image's answer."""

import json
from typing import Any

import decoding
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        self._settings = json.loads(parameters["settings"]["string_value"])

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        try:
            outputs = decoding.answer_batch(self._settings, inputs)
        except ValueError as problem:
            error = pb_utils.TritonError(str(problem), pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        for name in ("geometry", "mask"):
            if name in inputs:
                outputs[f"forwarded_{name}"] = inputs[name]
        return pb_utils.InferenceResponse([pb_utils.Tensor(*output) for output in outputs.items()])
