"""This module runs any operation as a model of Triton's Python backend."""

import json
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import triton_python_backend_utils as pb_utils

from .operation import CallFailed, Host, RequestSettings, Tensors, from_json
from .outcomes import Outcomes

# The id of the requests that a model sends to itself, to measure its queue. See backlog.py.
_MARKER_ID = "preproc_gen_marker"


def _call_model(model: str, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
    """Run another model of this server, and return its outputs in host memory."""
    response = pb_utils.InferenceRequest(
        model_name=model,
        inputs=[pb_utils.Tensor(name, values) for name, values in inputs.items()],
        requested_output_names=list(wanted),
        preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
    ).exec()
    if response.has_error():
        raise CallFailed(f"'{model}': {response.error().message()}")
    # The shared memory behind these arrays is freed with the response, so they are copied.
    return {tensor.name(): tensor.as_numpy().copy() for tensor in response.output_tensors()}


class TritonPythonModel:
    """Runs the operation that the config's `settings` name. Each request fails on its own."""

    def initialize(self, args: dict[str, str]) -> None:
        """Rebuild the operation from the config, and open it."""
        settings = json.loads(args["model_config"])["parameters"]["settings"]["string_value"]
        self._request: pb_utils.InferenceRequest | None = None
        self._host = Host(
            # Triton ends an instance's name with its number.
            instance=int(args["model_instance_name"].rpartition("_")[2]),
            call=_call_model,
            # Only the local runner passes this argument.
            owns_process="shares_process" not in args,
            request=self._request_settings,
            model=args["model_name"],
            send_marker=self._send_marker,
        )
        self._run = from_json(settings).open(self._host)
        self._outcomes = Outcomes(args["model_name"])

    def execute(
        self, requests: Sequence["pb_utils.InferenceRequest"]
    ) -> list["pb_utils.InferenceResponse"]:
        """Return one response for each request."""
        return [self._respond_to(request) for request in requests]

    def finalize(self) -> None:
        """Release what the operation holds."""
        self._host.cleanup.close()

    def _request_settings(self) -> RequestSettings:
        assert self._request is not None
        parameters = json.loads(self._request.parameters() or "{}")
        is_marker = self._request.request_id() == _MARKER_ID
        timeout_microseconds = self._request.timeout()
        return RequestSettings(parameters, timeout_microseconds / 1e6, is_marker)

    def _send_marker(self, inputs: Tensors) -> None:
        pb_utils.InferenceRequest(
            request_id=_MARKER_ID,
            model_name=self._host.model,
            inputs=[pb_utils.Tensor(name, values) for name, values in inputs.items()],
            requested_output_names=[],
        ).exec()

    def _respond_to(self, request: "pb_utils.InferenceRequest") -> "pb_utils.InferenceResponse":
        self._request = request
        try:
            inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
            outputs = self._run(inputs, request.requested_output_names())
            return pb_utils.InferenceResponse(
                [pb_utils.Tensor(name, values) for name, values in outputs.items()]
            )
        except Exception as error:  # Whatever goes wrong must fail only this request.
            return self._outcomes.response_to(error)
        finally:
            # A request that is still referenced keeps its shared memory.
            self._request = None
