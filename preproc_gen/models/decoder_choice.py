"""This module tests the decoders against a network's outputs, and picks those that fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from preproc_gen.models.decoders.catalog import DECODERS
from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles
from preproc_gen.runtime.operation import Tensors
from preproc_gen.runtime.postprocessors.base import Outputs, as_float32
from preproc_gen.spec.network import Network


@dataclass(frozen=True)
class Match:
    """Holds the result of testing one decoder against a network's shapes and values."""

    name: str
    decoder: Decoder
    roles: Roles
    has_usual_shapes: bool
    # The keys under `model` that the test found.
    measured: Mapping[str, Any] = field(default_factory=dict)
    # Why the decoder cannot be right.
    ruled_out: str | None = None
    # Why the decoder must not be chosen automatically, although it may be right.
    doubt: str | None = None

    @property
    def swaps_axes(self) -> bool:
        """Return whether the decoder fits only with the last two axes of the outputs swapped."""
        return "swapped_axes" in self.measured


def match_decoder(
    name: str, network: Network, evidence: Evidence, runs: Sequence[Tensors]
) -> Match | None:
    """Test one decoder, with the axes in their usual order and, if that fails, swapped.

    `runs` holds the network's outputs for each probe image. The result is None if the network does
    not have the outputs that the decoder reads.
    """
    usual = _test_decoder(name, network, evidence, runs)
    usual_is_possible = usual is not None and not usual.ruled_out
    if network.swapped_axes or not DECODERS[name].can_swap_axes:
        return usual
    if usual and usual_is_possible and usual.has_usual_shapes:
        return usual

    swap = {"swapped_axes": True}
    swapped = _test_decoder(name, network.model_copy(update=swap), evidence, runs)
    if swapped is None or (usual_is_possible and not swapped.has_usual_shapes):
        return usual
    if swapped.ruled_out:
        reason = f"with the last two axes swapped, {swapped.ruled_out}"
        return usual or replace(swapped, ruled_out=reason, measured=swap)
    doubt = swapped.doubt
    if not runs and name not in evidence.family:
        doubt = doubt or "the last two axes would have to be swapped, and no values confirm that"
    return replace(swapped, measured={**swapped.measured, **swap}, doubt=doubt)


def _test_decoder(
    name: str, network: Network, evidence: Evidence, runs: Sequence[Tensors]
) -> Match | None:
    decoder = DECODERS[name].configured(network)
    # The server finds the outputs by their declared shapes, so it must find the same ones.
    roles, declared_roles = decoder.roles(evidence.outputs), decoder.roles(network.outputs)
    if not roles or not declared_roles or _output_names(roles) != _output_names(declared_roles):
        return None
    match = Match(name, decoder, roles, decoder.is_likely(roles, evidence))
    if objection := decoder.objection(roles, evidence):
        return replace(match, ruled_out=objection)
    try:
        samples = _samples(match, network, runs)
        findings = decoder.measured(samples, evidence)
        measured = {key: value for key, value in findings.items() if value is not None}
        if network.keypoints:
            measured.pop("keypoints", None)
        decoder = decoder.configured(network.model_copy(update=measured))
        match = replace(match, decoder=decoder, measured=measured)
        for outputs in samples:
            if contradiction := decoder.contradiction(outputs):
                return replace(match, ruled_out=contradiction)
        # This raises if the columns do not add up, even when there are no samples.
        decoder.class_count(roles)
        return replace(match, doubt=decoder.doubt(roles, samples, evidence))
    except ValueError as error:
        return replace(match, ruled_out=str(error))


def _output_names(roles: Roles) -> list[str]:
    return [port.name for port in roles.values()]


def _samples(match: Match, network: Network, runs: Sequence[Tensors]) -> list[Outputs]:
    """Return each probe image's outputs by role. Raise ValueError if they cannot be separated."""
    batch_size = network.batching.exact or 1
    samples: list[Outputs] = []
    for run in runs:
        batch = {role: run[port.name] for role, port in match.roles.items()}
        first_axes = {values.shape[:1] for values in batch.values()}
        if match.decoder.batch_axis and first_axes != {(batch_size,)}:
            raise ValueError("the first axis of the outputs does not count images")
        sample = as_float32(match.decoder.share(batch, 0))
        # NaN and infinity say nothing about the layout. The server refuses such a result.
        if all(np.isfinite(values).all() for values in sample.values()):
            samples.append(sample)
    return samples


def all_matches(network: Network, evidence: Evidence, runs: Sequence[Tensors]) -> list[Match]:
    """Test every decoder whose outputs the network has, within the task of its metadata."""
    task = evidence.ultralytics.get("task")
    names = [name for name, decoder in DECODERS.items() if task in (None, decoder.task)]
    matches = [match_decoder(name, network, evidence, runs) for name in names]
    return [match for match in matches if match]


def is_candidate(match: Match, evidence: Evidence) -> bool:
    """Return whether the shapes or the metadata point to this decoder."""
    return match.has_usual_shapes or _is_named_by_metadata(match, evidence)


def _is_named_by_metadata(match: Match, evidence: Evidence) -> bool:
    return bool(evidence.ultralytics) and match.decoder.is_named_by(evidence)


def best_matches(matches: Sequence[Match], evidence: Evidence) -> list[Match]:
    """Return the decoders that fit best. The evidence settles the choice if there is just one.

    Ties are broken by the metadata, then by the preset's family, then by the usual order of axes.
    """
    possible = [match for match in matches if is_candidate(match, evidence) and not match.ruled_out]
    named = [match for match in possible if _is_named_by_metadata(match, evidence)]
    certain = [match for match in named or possible if not match.doubt] or named
    in_family = [match for match in certain if match.name in evidence.family] or certain
    return [match for match in in_family if not match.swaps_axes] or in_family


def closest_match(matches: Sequence[Match], evidence: Evidence) -> Match | None:
    """Return the decoder that is the most useful to suggest when none fits."""

    def is_in_an_output_name(match: Match) -> bool:
        return any(match.name in name.lower() for name in _output_names(match.roles))

    def distance(match: Match) -> tuple[bool, ...]:
        return (
            not is_in_an_output_name(match),
            bool(match.ruled_out),
            match.name not in evidence.family,
            match.swaps_axes,
            # A family's plain decoder is more common than its variants, such as yolov8_obb.
            "_" in match.name,
        )

    near = [m for m in matches if is_candidate(m, evidence) or is_in_an_output_name(m)]
    return min(near, key=distance, default=None)
