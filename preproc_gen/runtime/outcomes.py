"""Counts and logs the requests that a Python step does not answer.

Triton's own statistics take such a request for a success, or cannot tell a refusal from a fault.
"""

import os
import re
import time
from contextlib import suppress

import triton_python_backend_utils as pb_utils

from .operation import CallFailed, ModelFault
from .refusals import BadRequest

_LOG_EVERY_SECONDS = 10


class Outcomes:
    def __init__(self, model: str) -> None:
        self._model = model
        self._counters = {}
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

    def response_to(self, problem: Exception) -> "pb_utils.InferenceResponse":
        if isinstance(problem, BadRequest | ModelFault):
            outcome = "failed" if isinstance(problem, ModelFault) else "refused"
            return self._error(outcome, problem, pb_utils.TritonError.INVALID_ARG)
        if isinstance(problem, CallFailed):
            was_shed = re.search("maximum queue size|timeout expired", str(problem))
            code = pb_utils.TritonError.UNAVAILABLE if was_shed else pb_utils.TritonError.INTERNAL
            return pb_utils.InferenceResponse(error=pb_utils.TritonError(str(problem), code))
        return self.failure(problem, pb_utils.TritonError.INTERNAL)

    def failure(self, problem: object, code: object) -> "pb_utils.InferenceResponse":
        return self._error("failed", problem, code)

    def _error(self, outcome: str, problem: object, code: object) -> "pb_utils.InferenceResponse":
        if self._counters:
            self._counters[outcome].increment(1)
        if time.monotonic() > self._quiet_until[outcome]:
            self._quiet_until[outcome] = time.monotonic() + _LOG_EVERY_SECONDS
            reason = " ".join(str(problem).split())[:300]
            pb_utils.Logger.log_warn(f"preproc-gen: '{self._model}' {outcome} a request: {reason}")
        return pb_utils.InferenceResponse(error=pb_utils.TritonError(str(problem), code))
