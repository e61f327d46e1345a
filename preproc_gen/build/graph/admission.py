"""This module adds load shedding to an ensemble's steps. runtime/ledger.py explains the method.

It needs a quick Python step at the start, to admit requests, and a Python step at the end, to
report them. A guard and NAME_postprocess serve where they exist. Otherwise it adds a small step.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from preproc_gen.build.step import Step, by_name, python_step
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.admission import TICKET, Entry, Forward, Ticket, Tracked
from preproc_gen.runtime.guard import Guard
from preproc_gen.runtime.ledger import QueueLimits
from preproc_gen.runtime.postprocess import FORWARDED, Postprocess
from preproc_gen.runtime.thresholds import THRESHOLDS
from preproc_gen.spec.model import Spec

_TICKET = Signature(TICKET, "float64", (len(Ticket._fields),))
_SCORE_THRESHOLD = Signature(tensors.SCORE_THRESHOLD, "float32", (1,), optional=True)
# For comparing the sizes of tensors, an axis of unknown length counts as this long.
_TYPICAL_LENGTH = 1000


def with_admission(spec: Spec, stem: str, steps: Sequence[Step]) -> list[Step]:
    """Return the steps of an ensemble that sheds load. `stem` begins the name of its gate."""
    serving, steps = spec.serving, list(steps)
    needs_exit = steps[-1].operation is None
    limits = QueueLimits(
        spec.stem, serving.queue_length, serving.queue_seconds, serving.running_requests, needs_exit
    )
    if needs_exit:
        steps.append(_exit_step(spec, steps[-1]))
    # Requests queue up unseen in front of a slow first step, so that step cannot admit them.
    first_operation = steps[0].operation
    if not isinstance(first_operation, Guard) or first_operation.takes_base64:
        steps.insert(0, _gate_step(spec, stem, steps[0]))

    first, *later = steps
    admitted_steps = [_as_entry(spec, first, later, limits)]
    for step in later:
        admitted_steps.append(_as_tracked(spec, step, limits, is_last=step is later[-1]))
    return admitted_steps


def _gate_step(spec: Spec, stem: str, next_step: Step) -> Step:
    """Return a first step that does nothing but admit. It needs `image` for the batch size."""
    image = next_step.input_tensors[tensors.IMAGE]
    # DALI takes no ticket, so it waits for the gate only if it gets the image from there.
    outputs = {} if next_step.operation else {tensors.CHECKED_IMAGE: image}
    return python_step(
        tensors.gate_model(stem),
        Forward(tensors.IMAGE),
        by_name([image]),
        outputs,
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

    smallest = min(last.output_tensors.values(), key=size)
    if tensors.GEOMETRY in last.output_tensors:
        smallest = last.output_tensors[tensors.GEOMETRY]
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


def _as_entry(spec: Spec, step: Step, later: Sequence[Step], limits: QueueLimits) -> Step:
    assert step.operation
    later_inputs = by_name(tensor for other in later for tensor in other.input_tensors.values())
    inputs, outputs, default_threshold = [], [_TICKET], None
    if spec.model and tensors.CUT_THRESHOLD in later_inputs:
        inputs.append(_SCORE_THRESHOLD)
        outputs.append(later_inputs[tensors.CUT_THRESHOLD])
        default_threshold = spec.model.score_threshold
    entry = Entry(
        step.operation,
        limits,
        [name for name in THRESHOLDS if name in later_inputs],
        default_threshold,
        allows_empty=step.input_tensors[tensors.IMAGE].dtype == "object",
    )
    return step.with_tensors(inputs, outputs).running(entry)


def _as_tracked(spec: Spec, step: Step, limits: QueueLimits, is_last: bool) -> Step:
    if step.operation is None:
        return step
    tracked = Tracked(
        step.operation,
        limits,
        [name for name in THRESHOLDS if name in step.input_tensors],
        sheds_late_requests=not isinstance(step.operation, Postprocess | Forward),
        is_last=is_last,
        decodes=is_last and bool(spec.decoder),
    )
    ticket = replace(_TICKET, optional=True)
    if not step.config.max_batch_size:
        ticket = replace(ticket, dims=(-1, *ticket.dims))
    return step.with_tensors([ticket], []).running(tracked)
