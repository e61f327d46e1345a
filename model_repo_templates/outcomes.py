"""Counts and logs the requests that a Python step does not answer. It is copied into each.

Triton's own statistics take such a request for a success, or cannot tell a refusal from a fault.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import triton_python_backend_utils as pb_utils

_LOG_EVERY_SECONDS = 10


class Outcomes:
    def __init__(self, model: str) -> None:
        self._model = model
        self._counters: dict[str, Any] = {}
        self._quiet_until = {"refused": 0.0, "failed": 0.0}
        # A server may have its metrics switched off.
        with suppress(pb_utils.TritonModelException):
            self._family = pb_utils.MetricFamily(
                name="preproc_gen_requests_total",
                description="Requests that a step refused as bad, or failed on",
                kind=pb_utils.MetricFamily.COUNTER,
            )
            # Each process has its own, since a counter goes when any of its owners is unloaded.
            labels = {"model": model, "worker": str(os.getpid())}
            for outcome in self._quiet_until:
                self._counters[outcome] = self._family.Metric(labels=labels | {"outcome": outcome})

    def respond(self, requests: Sequence[Any], answer: Callable[[Any], list[Any]]) -> list[Any]:
        """`answer` gives one request's tensors, and raises ValueError to refuse it.

        Such an error may name another `outcome` to be counted under.
        """
        responses = []
        for request in requests:
            try:
                responses.append(pb_utils.InferenceResponse(answer(request)))
            except ValueError as problem:
                outcome = getattr(problem, "outcome", "refused")
                responses.append(self._error(outcome, problem, pb_utils.TritonError.INVALID_ARG))
            except Exception as problem:  # Whatever goes wrong fails this request alone.
                responses.append(self.failure(problem, pb_utils.TritonError.INTERNAL))
        return responses

    def failure(self, problem: object, code: Any) -> Any:
        return self._error("failed", problem, code)

    def _error(self, outcome: str, problem: object, code: Any) -> Any:
        if self._counters:
            self._counters[outcome].increment(1)
        if time.monotonic() > self._quiet_until[outcome]:
            self._quiet_until[outcome] = time.monotonic() + _LOG_EVERY_SECONDS
            reason = " ".join(str(problem).split())[:300]
            pb_utils.Logger.log_warn(f"preproc-gen: '{self._model}' {outcome} a request: {reason}")
        return pb_utils.InferenceResponse(error=pb_utils.TritonError(str(problem), code))
