"""Any operation as a model of Triton's Python backend. Each request succeeds or fails alone."""

import json
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import triton_python_backend_utils as pb_utils

from .operation import CallFailed, Host, Tensors, from_json
from .outcomes import Outcomes


def _call(model: str, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
    reply = pb_utils.InferenceRequest(
        model_name=model,
        inputs=[pb_utils.Tensor(*each) for each in inputs.items()],
        requested_output_names=list(wanted),
        preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
    ).exec()
    if reply.has_error():
        raise CallFailed(f"'{model}': {reply.error().message()}")
    # Copies, since the shared memory behind them goes with the reply.
    return {tensor.name(): tensor.as_numpy().copy() for tensor in reply.output_tensors()}


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        settings = json.loads(args["model_config"])["parameters"]["settings"]["string_value"]
        instance = int(args["model_instance_name"].rpartition("_")[2])
        self._run = from_json(settings).open(Host(instance, _call, "shares_process" not in args))
        self._outcomes = Outcomes(args["model_name"])

    def execute(
        self, requests: Sequence["pb_utils.InferenceRequest"]
    ) -> list["pb_utils.InferenceResponse"]:
        return list(map(self._response, requests))

    def _response(self, request: "pb_utils.InferenceRequest") -> "pb_utils.InferenceResponse":
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        try:
            outputs = self._run(inputs, request.requested_output_names())
            return pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in outputs.items()])
        except Exception as problem:  # Whatever goes wrong fails this request alone.
            return self._outcomes.response_to(problem)
