"""Choosing the decoder: from evidence, or not at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles
from preproc_gen.models.result_kinds.kind import decoder_module
from preproc_gen.models.result_kinds.registry import DECODERS
from preproc_gen.runtime.operation import Tensors
from preproc_gen.runtime.postprocessors.base import as_float32
from preproc_gen.spec.network import Network


@dataclass(frozen=True)
class Reading:
    """One decoder held against the evidence."""

    name: str
    decoder: Decoder
    roles: Roles
    # The keys under `model` that the values showed.
    measured: Mapping[str, Any] = field(default_factory=dict)
    # Why it cannot be right; why it should not be chosen unasked.
    ruled_out: str | None = None
    doubt: str | None = None
    has_usual_shapes: bool = True

    @property
    def summary(self) -> str:
        return str(decoder_module(self.name).__doc__)


def read_as(
    name: str, network: Network, evidence: Evidence, runs: Sequence[Tensors]
) -> Reading | None:
    """None if the outputs that the decoder reads are not there."""
    decoder = DECODERS[name].configured(network)
    roles, declared = decoder.roles(evidence.outputs), decoder.roles(network.outputs)
    if (
        not roles
        or not declared
        or [*map(_name, roles.values())] != [*map(_name, declared.values())]
    ):
        return None
    reading = Reading(name, decoder, roles, has_usual_shapes=decoder.is_likely(roles, evidence))
    if objection := decoder.objection(roles, evidence):
        return replace(reading, ruled_out=objection)
    try:
        by_role = [{role: run[port.name] for role, port in roles.items()} for run in runs]
        first_axes = {values.shape[:1] for outputs in by_role for values in outputs.values()}
        if decoder.batch_axis and first_axes - {(network.batching.exact or 1,)}:
            return replace(reading, ruled_out="its outputs' first axis does not count images")
        samples = [as_float32(decoder.share(outputs, 0)) for outputs in by_role]
        # Values that are not numbers say nothing of the layout, and are refused when served.
        samples = [
            each for each in samples if all(np.isfinite(part).all() for part in each.values())
        ]
        measured = decoder.measured(samples, evidence)
        measured = {
            key: value
            for key, value in measured.items()
            if value is not None and (key != "keypoints" or not network.keypoints)
        }
        decoder = decoder.configured(network.model_copy(update=measured))
        reading = replace(reading, decoder=decoder, measured=measured)
        if contradiction := next(filter(None, map(decoder.contradiction, samples)), None):
            return replace(reading, ruled_out=contradiction)
        decoder.class_count(roles)
        return replace(reading, doubt=decoder.doubt(roles, samples, evidence))
    except ValueError as error:
        return replace(reading, ruled_out=str(error))


def _name(port: Any) -> str:
    return port.name


def all_readings(network: Network, evidence: Evidence, runs: Sequence[Tensors]) -> list[Reading]:
    """Those whose shapes fit, or that the metadata names."""
    task = evidence.ultralytics.get("task")
    names = [name for name, decoder in DECODERS.items() if task in (None, decoder.task)]
    readings = filter(None, (read_as(name, network, evidence, runs) for name in names))
    return [each for each in readings if each.has_usual_shapes or _is_named(each, evidence)]


def _is_named(reading: Reading, evidence: Evidence) -> bool:
    return bool(evidence.ultralytics) and reading.decoder.is_named_by(evidence)


def best_readings(readings: Sequence[Reading], evidence: Evidence) -> list[Reading]:
    """One, if the evidence settles it."""
    possible = [each for each in readings if not each.ruled_out]
    named = [each for each in possible if _is_named(each, evidence)]
    sure = [each for each in named or possible if not each.doubt] or named
    return [each for each in sure if each.name in evidence.family] or sure
