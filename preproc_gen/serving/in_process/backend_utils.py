"""The part of triton_python_backend_utils that generated models use, for running them here."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from preproc_gen.runtime.operation import Host, Tensors


@dataclass(frozen=True)
class Tensor:
    _name: str
    _values: np.ndarray

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> np.ndarray:
        return self._values


@dataclass(frozen=True)
class TritonError:
    INVALID_ARG, INTERNAL, UNAVAILABLE = "invalid argument", "internal", "unavailable"

    _message: str
    _code: str = INTERNAL

    def message(self) -> str:
        return self._message


class Response:
    def __init__(self, output_tensors: Sequence[Tensor] = (), error: TritonError | None = None):
        self._tensors, self._error = output_tensors, error

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def output_tensors(self) -> Sequence[Tensor]:
        return self._tensors

    def as_tensors(self) -> Tensors:
        if self._error:
            raise RuntimeError(self._error.message())
        return {tensor.name(): tensor.as_numpy() for tensor in self._tensors}


class Request:
    def __init__(
        self,
        model_name: str,
        inputs: Sequence[Tensor],
        requested_output_names: Sequence[str],
        preferred_memory: object = None,
    ) -> None:
        self.model, self._inputs, self._wanted = model_name, inputs, requested_output_names

    def inputs(self) -> Sequence[Tensor]:
        return self._inputs

    def requested_output_names(self) -> Sequence[str]:
        return self._wanted


class _NoMetrics(Exception):
    """As in a server whose metrics are switched off."""


def for_host(host: Host) -> SimpleNamespace:
    class Call(Request):
        def exec(self) -> Response:
            inputs = {tensor.name(): tensor.as_numpy() for tensor in self.inputs()}
            try:
                outputs = host.call(self.model, inputs, self.requested_output_names())
            except (ValueError, RuntimeError) as error:
                return Response(error=TritonError(str(error)))
            return Response([Tensor(*each) for each in outputs.items()])

    class MetricFamily:
        COUNTER = "counter"

        def __init__(self, **description: str) -> None:
            raise _NoMetrics

    return SimpleNamespace(
        Tensor=Tensor,
        TritonError=TritonError,
        InferenceRequest=Call,
        InferenceResponse=Response,
        MetricFamily=MetricFamily,
        TritonModelException=_NoMetrics,
        PreferredMemory=lambda kind, device: None,
        TRITONSERVER_MEMORY_CPU=None,
        # The caller gets each error itself.
        Logger=SimpleNamespace(log_warn=lambda text: None),
        get_input_tensor_by_name=lambda request, name: next(
            (tensor for tensor in request.inputs() if tensor.name() == name), None
        ),
    )
