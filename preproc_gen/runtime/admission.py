"""This module wraps a pipeline's Python steps, so that together they can shed load.

To shed a request is to turn it away at once, with the status UNAVAILABLE.

Triton can bound a queue only with a queue policy, and any such policy can stall a request for
500 ms in an idle server. So the steps bound the queues themselves. ledger.py counts the requests
that have passed the first step, and backlog.py measures the queue of those that wait for it.

The first step gives each request a ticket, or sheds it. The ticket is a tensor that the ensemble
passes to the later Python steps, which tell the ledger when the request ends. If a request fails in
DALI or in the network, no Python step can report that. ledger.py explains how it stops counting.

The wrapper also reads the thresholds that a client sends as request parameters.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .backlog import Backlog
from .ledger import Ledger, QueueLimits
from .operation import Host, Operation, Overloaded, RequestSettings, Run, Tensors
from .postprocess import with_padding_rows
from .shared_file import shared_path
from .thresholds import check_parameters, thresholds_from_parameters

# These are the ticket's names as a later step's input, and as the first step's output.
TICKET, NEW_TICKET = "ticket", "new_ticket"
# This is a dummy output. No ensemble asks for it, but a client that calls the first step directly
# asks for every output by default. The ledger does not count a request that asks for it, because no
# last step will report that request's end.
DIRECT_CALL = "direct_call"
# This tensor carries the score threshold to the score prefilter, which is an ONNX graph.
CUT_THRESHOLD = "cut_threshold"
_QUEUE_IS_FULL = "the pipeline's queue is full; send the request again later"


class Ticket(NamedTuple):
    """Holds the values of the ticket tensor, which repeats them for each image."""

    # This is 0 for a request that no ledger counts.
    number: float = 0
    admission_time: float = 0
    max_wait_seconds: float = 0
    # This is 1 if the client gets an empty tensor, and not a padding row, when nothing is found.
    allows_empty: float = 0


@dataclass(frozen=True)
class Forward:
    """Passes one input through unchanged. It is the operation of a step that only sheds load."""

    # The name of the input that becomes every output.
    forwarded: str

    def open(self, host: Host) -> Run:
        """Return the function that handles one request."""
        return lambda inputs, wanted: dict.fromkeys(wanted, inputs[self.forwarded])


@dataclass(frozen=True)
class Admission:
    """Runs a step's `operation`, and does that step's part in shedding load."""

    operation: Operation
    queue: QueueLimits
    # The names of the thresholds that the pipeline takes.
    thresholds: Sequence[str]
    # Whether the step is the first of an ensemble, and so admits requests that have no ticket.
    is_first: bool = False
    # Whether this first step is slow enough for requests to queue up in front of it.
    is_slow: bool = False
    # Whether a client of this first step can read an empty tensor, and so needs no padding row.
    allows_empty: bool = False
    # The score prefilter needs a threshold with every request, and cannot read request parameters.
    # So a step before it outputs `cut_threshold`: the request's threshold, or else this default.
    default_cut_threshold: float | None = None
    # Whether the step is the last Python step, and so tells the ledger that a request has finished.
    is_last: bool = False
    # Whether the step outputs decoded results, which may be empty.
    decodes: bool = False

    def open(self, host: Host) -> Run:
        """Return the function that handles one request."""
        return _AdmissionRunner(self, host).run


class _AdmissionRunner:
    """Handles the requests of one instance of a wrapped step."""

    def __init__(self, step: Admission, host: Host) -> None:
        self._step, self._host = step, host
        self._run_operation = step.operation.open(host)
        self._ledger: Ledger | None = None
        self._backlog: Backlog | None = None
        limits = step.queue
        has_limit = limits.max_waiting or limits.max_wait_seconds
        # Only under Triton does a step have its own process. Elsewhere there is no queue.
        if not host.owns_process or not has_limit:
            return
        self._ledger = Ledger(shared_path(f"pipeline {limits.pipeline}"), limits)
        host.cleanup.callback(self._ledger.close)
        if step.is_slow:
            self._backlog = Backlog(shared_path(f"model {host.model}"), limits)
            host.cleanup.callback(self._backlog.close)

    def run(self, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        """Return the step's outputs for one request, or raise Overloaded."""
        request = self._host.request()
        if self._backlog is None:
            return self._run_request(request, dict(inputs), wanted)
        try:
            if request.is_marker:
                self._backlog.marker_arrived()
                return {}
            return self._run_request(request, dict(inputs), wanted)
        finally:
            self._backlog.request_ended()

    def _run_request(
        self, request: RequestSettings, inputs: Tensors, wanted: Collection[str]
    ) -> Tensors:
        """Run the operation under the request's ticket, and tell the ledger how it ended."""
        step = self._step
        ticket_tensor = inputs.pop(TICKET, None)
        if ticket_tensor is not None:
            ticket = Ticket(*ticket_tensor[0].tolist())
        elif step.is_first:
            ticket = self._admit(request, inputs, wanted)
        else:
            ticket = Ticket()
        is_before_network = "image" in inputs
        try:
            # After the network, finishing a late request costs less than the client's retry would.
            if ticket_tensor is not None and is_before_network:
                _shed_if_late(ticket)
            outputs = self._compute_outputs(request, ticket, inputs, wanted)
        except Exception:
            if self._ledger and ticket.number:
                self._ledger.drop(int(ticket.number))
            raise
        if self._ledger and ticket.number and step.is_last:
            self._ledger.finish(int(ticket.number), ticket.admission_time)
        if step.decodes and not ticket.allows_empty:
            return with_padding_rows(outputs)
        return outputs

    def _admit(self, request: RequestSettings, inputs: Tensors, wanted: Collection[str]) -> Ticket:
        """Return the ticket of a new request, or raise Overloaded."""
        step = self._step
        time_limits = (step.queue.max_wait_seconds, request.timeout_seconds)
        # The shorter limit applies. A limit of 0 means no limit, so it is filtered out.
        max_wait = min(filter(None, time_limits), default=0)
        if self._backlog:
            make_sender = partial(self._marker_sender, inputs)
            if not self._backlog.admits(max_wait, make_sender):
                raise Overloaded(_QUEUE_IS_FULL)
        if self._ledger is None or NEW_TICKET not in wanted or DIRECT_CALL in wanted:
            return Ticket(allows_empty=step.allows_empty)
        number = self._ledger.admit(max_wait)
        if number is None:
            raise Overloaded(_QUEUE_IS_FULL)
        return Ticket(number, time.monotonic(), max_wait, step.allows_empty)

    def _marker_sender(self, inputs: Tensors) -> Callable[[], None]:
        """Return a function that sends a marker request (see backlog.py).

        Triton rejects a request without inputs, so the marker carries this request's first image.
        """
        first_image = {name: values[:1].copy() for name, values in inputs.items()}
        return partial(self._host.send_marker, first_image)

    def _compute_outputs(
        self, request: RequestSettings, ticket: Ticket, inputs: Tensors, wanted: Collection[str]
    ) -> Tensors:
        """Return the operation's outputs, with those that this wrapper adds."""
        step, outputs = self._step, {}
        if step.is_first:
            check_parameters(request.parameters, step.thresholds)
        # Each of these two inputs has one row for each image.
        per_image = inputs.get("image", inputs.get("geometry"))
        batch_size = 0 if per_image is None else len(per_image)
        thresholds = thresholds_from_parameters(
            request.parameters, inputs, step.thresholds, batch_size
        )
        if step.decodes:
            inputs |= thresholds
        if step.default_cut_threshold is not None:
            default = np.full((batch_size, 1), step.default_cut_threshold, np.float32)
            # The threshold comes from a parameter, or else from a tensor, or else is the default.
            from_tensor = inputs.pop("score_threshold", default)
            if CUT_THRESHOLD in wanted:
                outputs[CUT_THRESHOLD] = thresholds.get("score_threshold", from_tensor)
        if NEW_TICKET in wanted:
            outputs[NEW_TICKET] = np.array([ticket] * batch_size, np.float64)
        if DIRECT_CALL in wanted:
            outputs[DIRECT_CALL] = np.ones((batch_size, 1), bool)
        still_wanted = [name for name in wanted if name not in outputs]
        return outputs | self._run_operation(inputs, still_wanted)


def _shed_if_late(ticket: Ticket) -> None:
    """Raise Overloaded if the request has waited for longer than its ticket allows."""
    waited = time.monotonic() - ticket.admission_time
    if 0 < ticket.max_wait_seconds < waited:
        raise Overloaded(
            f"the request waited {waited:.2g} s, and the limit is {ticket.max_wait_seconds:g} s; "
            "send it again later"
        )
