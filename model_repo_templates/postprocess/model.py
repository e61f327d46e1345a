"""A network's raw outputs as each image's answer."""

import json
from typing import Any

import decoding
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._settings = json.loads(config["parameters"]["settings"]["string_value"])
        self._outputs = {output["name"] for output in config["output"]}

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        try:
            outputs = decoding.answer_batch(self._settings, inputs)
        except ValueError as problem:
            error = pb_utils.TritonError(str(problem), pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        for name, values in inputs.items():
            if f"forwarded_{name}" in self._outputs:
                outputs[f"forwarded_{name}"] = values
        return pb_utils.InferenceResponse([pb_utils.Tensor(*output) for output in outputs.items()])
