"""This module wraps a pipeline's Python steps, so that together they shed overload.

The first step gives each request a ticket, or sheds it. The ticket is a tensor that the ensemble
passes to the later Python steps, which tell the ledger when the request ends.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .ledger import Ledger, QueueLimits, ledger_path
from .operation import Host, Operation, Overloaded, Run, Tensors
from .postprocess import with_padding_rows
from .thresholds import check_parameters, thresholds_in

TICKET = "ticket"


class Ticket(NamedTuple):
    """Holds the values of the ticket tensor, which repeats them for each image."""

    # This is 0 for a request that no ledger counts.
    number: float = 0
    admission_time: float = 0
    max_wait_seconds: float = 0
    # This is 1 if the client gets an empty tensor, and not a padding row, when nothing is found.
    allows_empty: float = 0


def _open_ledger(limits: QueueLimits, host: Host) -> Ledger | None:
    """Return None where nothing is counted: with no limits, or with no server and so no queue."""
    if not host.owns_process or not (limits.max_waiting or limits.max_wait_seconds):
        return None
    ledger = Ledger(ledger_path(limits.pipeline), limits)
    host.cleanup.callback(ledger.close)
    return ledger


@contextmanager
def _dropped_on_error(ledger: Ledger | None, ticket: Ticket) -> Iterator[None]:
    try:
        yield
    except Exception:
        if ledger:
            ledger.drop(int(ticket.number))
        raise


@dataclass(frozen=True)
class Forward:
    """Returns its input `forwarded` as each output, or nothing where no output is wanted."""

    forwarded: str

    def open(self, host: Host) -> Run:
        """Return the function that handles one request."""
        return lambda inputs, wanted: dict.fromkeys(wanted, inputs[self.forwarded])


@dataclass(frozen=True)
class Entry:
    """Admits a request to the pipeline, and then runs the first step's `operation`."""

    operation: Operation
    queue: QueueLimits
    # The names of the thresholds that the pipeline takes.
    thresholds: Sequence[str]
    # An ONNX prefilter needs a score threshold with every request, and cannot read parameters.
    # So this step outputs the request's as `cut_threshold`, or else this default.
    default_cut_threshold: float | None
    allows_empty: bool

    def open(self, host: Host) -> Run:
        """Return the function that handles one request."""
        run_operation, ledger = self.operation.open(host), _open_ledger(self.queue, host)

        def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
            request, batch_size = host.request(), len(inputs["image"])
            check_parameters(request.parameters, self.thresholds)
            thresholds = thresholds_in(request.parameters, inputs, self.thresholds, batch_size)
            ticket = Ticket(allows_empty=self.allows_empty)
            # The ensemble NAME_preprocess shares this step, but has no step to return a ticket.
            if ledger and TICKET in wanted:
                ticket = self._admitted(ledger, request.timeout_seconds)
            outputs = {TICKET: np.array([ticket] * batch_size, np.float64)}
            if self.default_cut_threshold is not None:
                default = np.full((batch_size, 1), self.default_cut_threshold, np.float32)
                outputs["cut_threshold"] = {**inputs, **thresholds}.get("score_threshold", default)
            with _dropped_on_error(ledger, ticket):
                outputs |= run_operation(inputs, [name for name in wanted if name not in outputs])
            return {name: outputs[name] for name in wanted}

        return run

    def _admitted(self, ledger: Ledger, timeout_seconds: float) -> Ticket:
        max_wait = min(filter(None, (self.queue.max_wait_seconds, timeout_seconds)), default=0)
        number = ledger.admit(max_wait)
        if number is None:
            raise Overloaded("the pipeline's queue is full; send the request again later")
        return Ticket(number, time.monotonic(), max_wait, self.allows_empty)


@dataclass(frozen=True)
class Tracked:
    """Runs a later step's `operation`, and tells the ledger if the request ends there."""

    operation: Operation
    queue: QueueLimits
    # The names of the thresholds that this step reads.
    thresholds: Sequence[str]
    # Once the network has run, finishing a late request costs less than having it sent again.
    sheds_late_requests: bool
    is_last: bool
    # Whether the step gives decoded results, which may be empty.
    decodes: bool

    def open(self, host: Host) -> Run:
        """Return the function that handles one request."""
        run_operation, ledger = self.operation.open(host), _open_ledger(self.queue, host)

        def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
            inputs = dict(inputs)
            # A client that calls this model directly sends no ticket.
            tickets = inputs.pop(TICKET, None)
            ticket = Ticket() if tickets is None else Ticket(*tickets[0].tolist())
            with _dropped_on_error(ledger, ticket):
                waited = time.monotonic() - ticket.admission_time
                if self.sheds_late_requests and 0 < ticket.max_wait_seconds < waited:
                    raise Overloaded(
                        f"the request waited {waited:.2g} s, and the limit is "
                        f"{ticket.max_wait_seconds:g} s; send it again later"
                    )
                if self.thresholds and (parameters := host.request().parameters):
                    batch_size = len(inputs["image" if "image" in inputs else "geometry"])
                    inputs |= thresholds_in(parameters, inputs, self.thresholds, batch_size)
                outputs = run_operation(inputs, wanted)
            if ledger and self.is_last:
                ledger.finish(int(ticket.number), ticket.admission_time)
            if self.decodes and not ticket.allows_empty:
                return with_padding_rows(outputs)
            return outputs

        return run
