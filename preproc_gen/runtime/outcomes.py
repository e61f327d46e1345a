"""This module counts and logs the requests for which a Python step returns an error.

Triton's own statistics count such a request as a success, or cannot tell its causes apart. So each
step counts three outcomes: "refused" for a bad request, "shed" under overload, and "failed".
"""

import os
import re
import time
from contextlib import suppress

import triton_python_backend_utils as pb_utils

from .operation import CallFailed, ModelFault, Overloaded
from .refusals import BadRequest

_OUTCOMES = ("refused", "shed", "failed")
_LOG_EVERY_SECONDS = 10
_MAX_LOGGED_CHARACTERS = 300
_MODEL_NOT_LOADED = re.compile(
    "is not ready|not at ready state|unknown model|is not found|no available versions"
)


class Outcomes:
    """Turns one model instance's exceptions into Triton's error responses, and counts them."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._counters = {}
        self._next_log_time = dict.fromkeys(_OUTCOMES, 0.0)
        # A server may have its metrics switched off.
        with suppress(pb_utils.TritonModelException):
            self._family = pb_utils.MetricFamily(
                name="preproc_gen_requests_total",
                # Do not reword this. Triton refuses two descriptions of one metric, and it may also
                # be serving pipelines from an earlier release.
                description="Requests that a step refused as bad, or failed on",
                kind=pb_utils.MetricFamily.COUNTER,
            )
            # Triton removes a shared counter when any of its users unloads. The `worker` label
            # gives each process its own counter.
            labels = {"model": model, "worker": str(os.getpid())}
            for outcome in _OUTCOMES:
                self._counters[outcome] = self._family.Metric(labels=labels | {"outcome": outcome})

    def response_to(self, error: Exception) -> "pb_utils.InferenceResponse":
        """Count the exception under its outcome, and return the response with the right status."""
        codes = pb_utils.TritonError
        if isinstance(error, BadRequest):
            return self._count_and_respond("refused", error, codes.INVALID_ARG)
        if isinstance(error, Overloaded):
            return self._count_and_respond("shed", error, codes.UNAVAILABLE)
        if isinstance(error, ModelFault):
            return self.failure(error, codes.INVALID_ARG)
        if isinstance(error, CallFailed) and not _MODEL_NOT_LOADED.search(str(error)):
            # The model that was called has already counted this request.
            return _error_response(error, codes.INTERNAL)
        return self.failure(error, codes.INTERNAL)

    def failure(self, error: object, code: object) -> "pb_utils.InferenceResponse":
        """Count a request as failed, and return a response with this status code."""
        return self._count_and_respond("failed", error, code)

    def _count_and_respond(
        self, outcome: str, error: object, code: object
    ) -> "pb_utils.InferenceResponse":
        """Count an error, log it unless one like it was just logged, and return its response."""
        if self._counters:
            self._counters[outcome].increment(1)
        if time.monotonic() > self._next_log_time[outcome]:
            self._next_log_time[outcome] = time.monotonic() + _LOG_EVERY_SECONDS
            reason = " ".join(str(error).split())[:_MAX_LOGGED_CHARACTERS]
            pb_utils.Logger.log_warn(f"preproc-gen: '{self._model}' {outcome} a request: {reason}")
        return _error_response(error, code)


def _error_response(error: object, code: object) -> "pb_utils.InferenceResponse":
    return pb_utils.InferenceResponse(error=pb_utils.TritonError(str(error), code))
