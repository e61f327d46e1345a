"""A network's raw outputs as each image's answer."""

import json
from typing import Any

import decoding
import triton_python_backend_utils as pb_utils
from outcomes import Outcomes


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._settings = json.loads(config["parameters"]["settings"]["string_value"])
        self._outputs = {output["name"] for output in config["output"]}
        self._outcomes = Outcomes(args["model_name"])

    def execute(self, requests: list[Any]) -> list[Any]:
        return self._outcomes.respond(requests, self._decoded)

    def _decoded(self, request: Any) -> list[Any]:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        outputs = decoding.answer_batch(self._settings, inputs)
        for name, values in inputs.items():
            if f"forwarded_{name}" in self._outputs:
                outputs[f"forwarded_{name}"] = values
        return [pb_utils.Tensor(*output) for output in outputs.items()]
