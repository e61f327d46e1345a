"""This module tests the decoders against a network's outputs, and picks those that fit."""

from collections.abc import Callable, Mapping, Sequence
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
    # Whether the shapes, or the preset, make this decoder worth choosing automatically.
    is_likely: bool
    # The spec keys under `model` that follow from the output values, such as `softmax`.
    inferred_settings: Mapping[str, Any] = field(default_factory=dict)
    # Why the decoder cannot be right.
    ruled_out: str | None = None
    # Why the decoder must not be chosen automatically, although it may be right.
    doubt: str | None = None

    @property
    def swaps_axes(self) -> bool:
        """Return whether the decoder fits only with the last two axes of the outputs swapped."""
        return "swapped_axes" in self.inferred_settings


def match_decoder(
    name: str, network: Network, evidence: Evidence, runs: Sequence[Tensors]
) -> Match | None:
    """Test one decoder, with the axes in their usual order and, if that fails, swapped.

    `runs` holds the network's outputs for each probe image (see probing.py). The result is None if
    the network does not have the outputs that the decoder reads.
    """
    usual = _test_decoder(name, network, evidence, runs)
    usual_is_possible = usual is not None and not usual.ruled_out
    if network.swapped_axes or not DECODERS[name].can_swap_axes:
        return usual
    if usual and usual_is_possible and usual.is_likely:
        return usual

    swapped_setting = {"swapped_axes": True}
    swapped = _test_decoder(name, network.model_copy(update=swapped_setting), evidence, runs)
    if swapped is None:
        return usual
    if usual_is_possible and not swapped.is_likely:
        return usual
    if swapped.ruled_out:
        reason = f"with the last two axes swapped, {swapped.ruled_out}"
        return usual or replace(swapped, ruled_out=reason, inferred_settings=swapped_setting)
    doubt = swapped.doubt
    if not runs and name not in evidence.family:
        doubt = doubt or "the last two axes would have to be swapped, and no values confirm that"
    settings = {**swapped.inferred_settings, **swapped_setting}
    return replace(swapped, inferred_settings=settings, doubt=doubt)


def _test_decoder(
    name: str, network: Network, evidence: Evidence, runs: Sequence[Tensors]
) -> Match | None:
    """Run each of a decoder's checks, with the order of axes that `network` has."""
    decoder = DECODERS[name].configured(network)
    # The evidence has the shapes from the probe images, but the server sees only the shapes that
    # the file declares. Both must lead to the same outputs.
    roles, declared_roles = decoder.roles(evidence.outputs), decoder.roles(network.outputs)
    if not roles or not declared_roles or _output_names(roles) != _output_names(declared_roles):
        return None
    match = Match(name, decoder, roles, decoder.is_likely(roles, evidence))
    if problem := decoder.shape_problem(roles, evidence):
        return replace(match, ruled_out=problem)
    try:
        samples = _samples(match, network, runs)
        inferred = decoder.infer_settings(samples, evidence)
        settings = {key: value for key, value in inferred.items() if value is not None}
        if network.keypoints:
            # The user's model.keypoints overrides the inferred value.
            settings.pop("keypoints", None)
        decoder = decoder.configured(network.model_copy(update=settings))
        match = replace(match, decoder=decoder, inferred_settings=settings)
        for outputs in samples:
            if problem := decoder.value_problem(outputs):
                return replace(match, ruled_out=problem)
        # This raises if the columns do not add up, even when there are no samples.
        decoder.class_count(roles)
        return replace(match, doubt=decoder.doubt(roles, samples, evidence))
    except ValueError as error:
        return replace(match, ruled_out=str(error))


def _output_names(roles: Roles) -> list[str]:
    return [port.name for port in roles.values()]


def _samples(match: Match, network: Network, runs: Sequence[Tensors]) -> list[Outputs]:
    """Return each probe image's outputs by role. Raise ValueError if they cannot be separated."""
    batch_size = network.batching.static_size or 1
    samples: list[Outputs] = []
    for run in runs:
        batch = {role: run[port.name] for role, port in match.roles.items()}
        first_axes = {values.shape[:1] for values in batch.values()}
        if match.decoder.batch_axis and first_axes != {(batch_size,)}:
            raise ValueError("the first axis of the outputs does not count images")
        sample = as_float32(match.decoder.outputs_for_image(batch, 0))
        # NaN and infinity say nothing about the layout. The server refuses such a result.
        if all(np.isfinite(values).all() for values in sample.values()):
            samples.append(sample)
    return samples


def all_matches(network: Network, evidence: Evidence, runs: Sequence[Tensors]) -> list[Match]:
    """Test every decoder whose outputs the network has.

    If Ultralytics' metadata names a task, only the decoders for that task are tested.
    """
    task = evidence.ultralytics.get("task")
    names = [name for name, decoder in DECODERS.items() if task in (None, decoder.task)]
    matches = [match_decoder(name, network, evidence, runs) for name in names]
    return [match for match in matches if match]


def is_candidate(match: Match, evidence: Evidence) -> bool:
    """Return whether the shapes or the metadata point to this decoder."""
    return match.is_likely or _is_named_by_metadata(match, evidence)


def _is_named_by_metadata(match: Match, evidence: Evidence) -> bool:
    return bool(evidence.ultralytics) and match.decoder.is_named_by(evidence)


def best_matches(matches: Sequence[Match], evidence: Evidence) -> list[Match]:
    """Return the decoders that fit best. The evidence settles the choice if there is just one.

    Ties are broken by the metadata, then by the preset's family, then by the usual order of axes.
    """
    possible = [match for match in matches if is_candidate(match, evidence) and not match.ruled_out]
    named = [match for match in possible if _is_named_by_metadata(match, evidence)]
    if named:
        # The metadata outweighs a doubt, so a doubt only chooses among the named decoders.
        best = _prefer(named, lambda match: not match.doubt)
    else:
        best = [match for match in possible if not match.doubt]
    best = _prefer(best, lambda match: match.name in evidence.family)
    return _prefer(best, lambda match: not match.swaps_axes)


def _prefer(matches: list[Match], is_preferred: Callable[[Match], bool]) -> list[Match]:
    """Return the preferred matches or, if none is preferred, all of them."""
    preferred = [match for match in matches if is_preferred(match)]
    return preferred or matches


def closest_match(matches: Sequence[Match], evidence: Evidence) -> Match | None:
    """Return the decoder that is the most useful to suggest when none fits."""

    def is_in_an_output_name(match: Match) -> bool:
        return any(match.name in name.lower() for name in _output_names(match.roles))

    def drawbacks(match: Match) -> tuple[bool, ...]:
        """Return the reasons against suggesting this decoder, the most serious first."""
        return (
            not is_in_an_output_name(match),
            bool(match.ruled_out),
            match.name not in evidence.family,
            match.swaps_axes,
            # A family's plain decoder is more common than its variants, such as yolov8_obb.
            "_" in match.name,
        )

    suggestions = [
        match for match in matches if is_candidate(match, evidence) or is_in_an_output_name(match)
    ]
    return min(suggestions, key=drawbacks, default=None)
