"""This module finds the earlier stage, and the classes, whose boxes a later stage receives."""

import numpy as np

from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.spec.model import Spec
from preproc_gen.spec.stages import Region


def region_of(stage: Spec) -> Region:
    return stage.region or Region()


def stage_named(spec: Spec, name: str | None) -> Spec:
    return next((each for each in spec.then if each.name == name), spec)


def sources_of(spec: Spec, stage: Spec) -> tuple[str | None, str | None]:
    """The stage whose boxes it gets, None being the first; and any that classified them."""
    after = region_of(stage).after
    if after is None or kind_of(stage_named(spec, after)).locates:
        return after, None
    return sources_of(spec, stage_named(spec, after))[0], after


def class_numbers(spec: Spec, stage: Spec) -> list[int] | None:
    if (names := region_of(stage).classes) is None:
        return None
    source = stage_named(spec, region_of(stage).after).model
    assert source
    labels, decoder, numbers = source.labels or (), decoder_of(source), []
    count = len(labels) or decoder.class_count(decoder.roles(source.outputs) or {}) or np.inf
    for name in names:
        own = [number for number, label in enumerate(labels) if label == name]
        if not own and not (name.isdecimal() and int(name) < count):
            advice = suggest(name, labels)[:300] if labels else "Give its number, or add --labels."
            raise InputError(f"region.classes: {source.path} has no class '{name}'. {advice}")
        numbers += own or [int(name)]
    return numbers
