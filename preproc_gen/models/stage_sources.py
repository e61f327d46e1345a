"""This module finds the earlier stage, and the classes, whose boxes a later stage receives.

A later stage is a network under `then`, which runs on regions cut from the photo. Wherever a stage
is named, None stands for the pipeline's first network.
"""

from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.spec.model import Spec
from preproc_gen.spec.stages import Region


def region_of(stage: Spec) -> Region:
    """Return a stage's `region` section, or the default one."""
    return stage.region or Region()


def stage_named(pipeline: Spec, name: str | None) -> Spec:
    """Return the later stage of this name. For None, return the pipeline's first stage."""
    return next((stage for stage in pipeline.then if stage.name == name), pipeline)


def sources_of(pipeline: Spec, stage: Spec) -> tuple[str | None, str | None]:
    """Return the names of the detector whose boxes a stage receives, and of their classifier.

    The classifier is a stage between the detector and this one, or None if there is none. The
    detector is None if it is the pipeline's first network.
    """
    after = region_of(stage).after
    previous = stage_named(pipeline, after)
    if after is None or kind_of(previous).has_boxes:
        return after, None
    detector, _ = sources_of(pipeline, previous)
    return detector, after


def class_numbers(pipeline: Spec, stage: Spec) -> list[int] | None:
    """Return the numbers of the classes in `region.classes`, or None if it takes every class."""
    region = region_of(stage)
    if region.classes is None:
        return None
    source = stage_named(pipeline, region.after).model
    assert source
    labels, decoder = source.labels or (), decoder_of(source)
    class_count = len(labels) or decoder.class_count(decoder.roles(source.outputs) or {})
    numbers = []
    for name in region.classes:
        if name in labels:
            numbers += [number for number, label in enumerate(labels) if label == name]
        elif name.isdecimal() and (not class_count or int(name) < class_count):
            numbers.append(int(name))
        else:
            advice = suggest(name, labels)[:300] if labels else "Give its number, or add --labels."
            raise InputError(f"region.classes: {source.path} has no class '{name}'. {advice}")
    return numbers
