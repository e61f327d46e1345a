"""This module adds load shedding to an ensemble's steps. runtime/admission.py explains the method.

To shed a request is to refuse it at once, because the server is overloaded. The first step admits
a request and gives it a ticket, which is a tensor that the later Python steps receive. The last
step reports that the request has ended. Both must be Python steps, so where a pipeline starts or
ends with another backend, this module adds a small step.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from preproc_gen.build.step import Step, by_name, python_step
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.admission import (
    DIRECT_CALL,
    NEW_TICKET,
    TICKET,
    Admission,
    Forward,
    Ticket,
)
from preproc_gen.runtime.guard import Guard
from preproc_gen.runtime.ledger import QueueLimits
from preproc_gen.runtime.postprocess import FORWARDED
from preproc_gen.runtime.thresholds import THRESHOLDS
from preproc_gen.spec.model import Spec

_TICKET = Signature(TICKET, "float64", (len(Ticket._fields),))
_SCORE_THRESHOLD = Signature(tensors.SCORE_THRESHOLD, "float32", (1,), optional=True)
# For comparing the sizes of tensors, an axis of unknown length counts as this long.
_TYPICAL_LENGTH = 1000


def with_admission(spec: Spec, steps: Sequence[Step]) -> list[Step]:
    """Return the steps of an ensemble that does the same work, and sheds load."""
    serving, steps = spec.serving, list(steps)
    # Only a Python step has an operation.
    needs_exit = steps[-1].operation is None
    if needs_exit:
        steps.append(_exit_step(spec, steps[-1]))
    if steps[0].operation is None:
        steps.insert(0, _gate_step(spec, steps[0]))
    limits = QueueLimits(
        spec.stem, serving.queue_length, serving.queue_seconds, serving.running_requests, needs_exit
    )
    all_inputs = by_name(tensor for step in steps for tensor in step.input_tensors.values())
    thresholds = [name for name in THRESHOLDS if name in all_inputs]

    def wrapped(step: Step) -> Step:
        if step.operation is None:
            return step
        is_last = step is steps[-1]
        decodes = is_last and bool(spec.decoder)
        admission = Admission(step.operation, limits, thresholds, is_last=is_last, decodes=decodes)
        if step is not steps[0]:
            return _with_ticket_input(step, is_wired=True).with_operation(admission)
        if serving.base64 and not isinstance(step.operation, Guard):
            # In NAME_base64, this same model runs behind a guard that has admitted the request.
            step = _with_ticket_input(step, is_wired=False)
        return _as_first_step(spec, step, admission, all_inputs.get(tensors.CUT_THRESHOLD))

    return [wrapped(step) for step in steps]


def _as_first_step(
    spec: Spec, step: Step, admission: Admission, cut_threshold: Signature | None
) -> Step:
    """Return the step as one that admits requests and outputs their tickets.

    `cut_threshold` is the score prefilter's input, if the pipeline has one. An ONNX model cannot
    read a request's parameters, so this step then outputs the request's threshold as that tensor.
    """
    takes_base64 = step.input_tensors[tensors.IMAGE].dtype == "object"
    # A guard that only reads headers is always quicker than the steps behind it.
    is_quick = isinstance(step.operation, Guard | Forward) and not takes_base64
    admission = replace(admission, is_first=True, is_slow=not is_quick, allows_empty=takes_base64)
    if admission.is_last:
        return step.with_operation(admission)
    # The config declares both outputs, but the ensemble uses only the ticket. Only a client that
    # calls this model directly asks for DIRECT_CALL, which is how the step recognises such a call.
    new_ticket = replace(_TICKET, name=NEW_TICKET)
    declared = step.with_tensors([], [new_ticket, Signature(DIRECT_CALL, "bool", (1,))])
    step = replace(declared, output_tensors={**step.output_tensors, NEW_TICKET: _TICKET})
    if spec.model and cut_threshold:
        step = step.with_tensors([_SCORE_THRESHOLD], [cut_threshold])
        admission = replace(admission, default_cut_threshold=spec.model.score_threshold)
    return step.with_operation(admission)


def _with_ticket_input(step: Step, is_wired: bool) -> Step:
    """Return the step with an optional ticket input, which this ensemble feeds if `is_wired`."""
    ticket = replace(_TICKET, optional=True)
    if not step.config.max_batch_size:
        # Without Triton's batching, the batch axis is part of the declared shape.
        ticket = replace(ticket, dims=(-1, *ticket.dims))
    declared = step.with_tensors([ticket], [])
    return declared if is_wired else replace(step, config=declared.config)


def _gate_step(spec: Spec, next_step: Step) -> Step:
    """Return a first step that only passes the image on, for DALI without a guard."""
    image = next_step.input_tensors[tensors.IMAGE]
    return python_step(
        tensors.gate_model(spec.stem),
        Forward(tensors.IMAGE),
        by_name([image]),
        {tensors.CHECKED_IMAGE: image},
        spec.serving.max_batch_size,
        instances=1,
    )


def _exit_step(spec: Spec, last: Step) -> Step:
    """Return a last step that waits for `last` by passing on the smallest of its outputs."""

    def size(tensor: Signature) -> float:
        if not tensor.dims:
            # A scalar would need a reshape in the config, so any other output is better.
            return math.inf
        return math.prod(_TYPICAL_LENGTH if length == -1 else length for length in tensor.dims)

    if tensors.GEOMETRY in last.output_tensors:
        smallest = last.output_tensors[tensors.GEOMETRY]
    else:
        smallest = min(last.output_tensors.values(), key=size)
    step = python_step(
        tensors.exit_model(spec.stem),
        Forward("output"),
        {"output": smallest},
        {FORWARDED + "output": smallest},
        spec.serving.max_batch_size if last.batched else 0,
        instances=1,
    )
    return replace(
        step, batch_size=last.batch_size, batched=last.batched, client_outputs=last.client_outputs
    )
