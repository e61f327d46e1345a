"""This module imitates the part of triton_python_backend_utils that generated models use.

It lets a stored Python model run in this process. Its methods have the names of Triton's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from preproc_gen.runtime.operation import Host, Tensors


@dataclass(frozen=True)
class Tensor:
    """Holds a named array, in place of pb_utils.Tensor."""

    _name: str
    _values: np.ndarray

    def name(self) -> str:
        """Return the tensor's name."""
        return self._name

    def as_numpy(self) -> np.ndarray:
        """Return the tensor's values."""
        return self._values


@dataclass(frozen=True)
class TritonError:
    """Holds a message and a status code, in place of pb_utils.TritonError."""

    INVALID_ARG, INTERNAL, UNAVAILABLE = "invalid argument", "internal", "unavailable"

    _message: str
    _code: str = INTERNAL

    def message(self) -> str:
        """Return the error's text."""
        return self._message


class Response:
    """Holds output tensors or an error, in place of pb_utils.InferenceResponse."""

    def __init__(self, output_tensors: Sequence[Tensor] = (), error: TritonError | None = None):
        self._tensors, self._error = output_tensors, error

    def has_error(self) -> bool:
        """Return whether the request failed."""
        return self._error is not None

    def error(self) -> TritonError | None:
        """Return the error, or None if the request succeeded."""
        return self._error

    def output_tensors(self) -> Sequence[Tensor]:
        """Return the output tensors."""
        return self._tensors

    def as_tensors(self) -> Tensors:
        """Return the outputs by their names, or raise RuntimeError if the request failed."""
        if self._error:
            raise RuntimeError(self._error.message())
        return {tensor.name(): tensor.as_numpy() for tensor in self._tensors}


class Request:
    """Holds one request to a model, in place of pb_utils.InferenceRequest."""

    def __init__(
        self,
        model_name: str,
        inputs: Sequence[Tensor],
        requested_output_names: Sequence[str],
        preferred_memory: object = None,
    ) -> None:
        self.model = model_name
        self._inputs = inputs
        self._wanted = requested_output_names

    def inputs(self) -> Sequence[Tensor]:
        """Return the input tensors."""
        return self._inputs

    def requested_output_names(self) -> Sequence[str]:
        """Return the names of the outputs that the caller wants."""
        return self._wanted

    def request_id(self) -> str:
        """Return the client's name for the request. A local request has none."""
        return ""

    def parameters(self) -> str:
        """Return the request's parameters as JSON. A local request has none."""
        return "{}"

    def timeout(self) -> int:
        """Return 0, which means no timeout, because a local request waits in no queue."""
        return 0


class _NoMetrics(Exception):
    """Tells a model that there are no metrics, as a server with them switched off does."""


def for_host(host: Host) -> SimpleNamespace:
    """Return the stand-in module, whose calls to other models go through `host`."""

    class Call(Request):
        """Holds a request from one model to another."""

        def exec(self) -> Response:
            """Run the other model, and return its outputs or its error."""
            inputs = {tensor.name(): tensor.as_numpy() for tensor in self.inputs()}
            try:
                outputs = host.call(self.model, inputs, self.requested_output_names())
            except (ValueError, RuntimeError) as error:
                return Response(error=TritonError(str(error)))
            return Response([Tensor(name, values) for name, values in outputs.items()])

    class MetricFamily:
        """Refuses to be created, because a local run keeps no metrics."""

        COUNTER = "counter"

        def __init__(self, **description: str) -> None:
            raise _NoMetrics

    def get_input_tensor_by_name(request: Request, name: str) -> Tensor | None:
        for tensor in request.inputs():
            if tensor.name() == name:
                return tensor
        return None

    return SimpleNamespace(
        Tensor=Tensor,
        TritonError=TritonError,
        InferenceRequest=Call,
        InferenceResponse=Response,
        MetricFamily=MetricFamily,
        TritonModelException=_NoMetrics,
        PreferredMemory=lambda kind, device: None,
        TRITONSERVER_MEMORY_CPU=None,
        # The caller gets every error as an exception, so nothing needs logging.
        Logger=SimpleNamespace(log_warn=lambda text: None),
        get_input_tensor_by_name=get_input_tensor_by_name,
    )
