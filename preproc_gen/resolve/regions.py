"""This module completes a later stage's `region` section, and checks that it can be served.

A later stage is a network under `then`, which runs on regions cut from the photo, such as each box
of a detector. Wherever a stage is named, None stands for the pipeline's first network.
"""

import numpy as np

from preproc_gen.models.result_kinds.boxes import layout_of
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.models.stage_sources import class_numbers, region_of, sources_of, stage_named
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.spec.model import Spec

# Where ArcFace expects the eyes, the nose and the corners of the mouth in a 112x112 crop.
_ARCFACE_POINTS = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
# A detector that is itself a later stage may find `max_detections` boxes in every region, so their
# total has no natural limit. This one is generous, and still bounds a request's memory.
_MAX_REGIONS_AFTER_A_LATER_DETECTOR = 10_000


def with_resolved_region(pipeline: Spec, stage: Spec) -> Spec:
    """Return the stage with the defaults of its `region` filled in.

    `pipeline` holds the stages before it. Raises InputError if the stage cannot follow them.
    """
    region = region_of(stage)
    earlier_names = [earlier.name for earlier in pipeline.then]
    if region.after and region.after not in earlier_names:
        if region.after != pipeline.name:
            raise InputError(
                f"region.after = {region.after} (in '{stage.name}'): no earlier stage has that "
                f"name. {suggest(region.after, [pipeline.name, *earlier_names])}"
            )
        # The user has named the first network.
        stage = stage.changed("region", after=None)
    if region.cut == "aligned" and not region.template:
        template = _arcface_template(stage.resize.height, stage.resize.width)
        stage = stage.changed("region", template=template)
    _check_source(pipeline, stage)
    _check_result(stage)
    # This raises InputError for a class that the earlier stage does not have.
    class_numbers(pipeline, stage)
    if "max_regions" not in region.model_fields_set:
        stage = stage.changed("region", max_regions=_default_max_regions(pipeline, stage))
    return stage


def _default_max_regions(pipeline: Spec, stage: Spec) -> int:
    """Return a limit that leaves room for every box of the stage's detector."""
    detector_name, _ = sources_of(pipeline, stage)
    detector = stage_named(pipeline, detector_name).model
    assert detector
    if detector_name is None:
        return detector.max_detections
    return max(detector.max_detections, _MAX_REGIONS_AFTER_A_LATER_DETECTOR)


def _arcface_template(height: int, width: int) -> tuple[float, ...] | None:
    """Return the five points for a crop of this size, or None if insightface has no rule for it."""
    # ArcFace's crop is 112 wide. A width of 96 cuts 8 columns from each side, and 128 adds 8.
    if (height, width) == (112, 96):
        points = _ARCFACE_POINTS - (8, 0)
    elif height == width and height % 112 == 0:
        points = _ARCFACE_POINTS * height / 112
    elif height == width and height % 128 == 0:
        points = (_ARCFACE_POINTS + np.array([8, 0])) * height / 128
    else:
        return None
    return tuple(points.ravel().round(6).tolist())


def _check_source(pipeline: Spec, stage: Spec) -> None:
    """Refuse a stage that needs something that the earlier stages do not return."""
    region = region_of(stage)
    previous_kind = kind_of(stage_named(pipeline, region.after)).name
    previous_name = region.after or pipeline.name
    if previous_kind not in ("boxes", "classes"):
        raise InputError(
            f"The stage '{stage.name}' needs boxes or classes from the stage before it, but "
            f"'{previous_name}' returns {previous_kind}. Name a detector or a classifier in "
            "region.after."
        )
    if region.upside_down is not None and previous_kind != "classes":
        raise InputError(
            f"The stage '{stage.name}' sets region.upside_down, so it must follow a classifier "
            f"that tells upright from upside down, but it follows the detector '{previous_name}'. "
            "Name the classifier in region.after."
        )
    if region.cut != "aligned":
        return
    detector_name, _ = sources_of(pipeline, stage)
    detector = stage_named(pipeline, detector_name).model
    assert detector
    point_count = layout_of(detector).point_count
    if point_count != len(_ARCFACE_POINTS):
        raise InputError(
            f"The stage '{stage.name}' has region.cut = aligned, which needs five points for "
            f"each box, but {detector.path} returns {point_count} points. "
            "Set region.cut to box."
        )
    if not region.template:
        raise InputError(
            f"The stage '{stage.name}' aligns faces to {stage.resize.width}x"
            f"{stage.resize.height}, but ArcFace's template fits only 96x112 and squares that are "
            "a multiple of 112 or 128. In region.template, list x and y in the crop's pixels for "
            "each of the detector's five points, in the detector's order."
        )


def _check_result(stage: Spec) -> None:
    """Refuse a stage whose result cannot be returned for a region."""
    assert stage.model
    region, kind = region_of(stage), kind_of(stage)
    if not kind.works_on_regions:
        raise InputError(
            f"A later stage must return classes, vectors, boxes, points or text, but "
            f"'{stage.name}' returns {kind.name}. Use another model, or set model.decoder if "
            "its outputs were misread."
        )
    has_masks = any(output.name == tensors.MASK_GRID for output in kind.outputs(stage.model))
    is_warped = region.cut != "box" or region.upside_down is not None
    if has_masks and is_warped:
        setting = f"region.cut = {region.cut}" if region.cut != "box" else "region.upside_down"
        raise InputError(
            f"The stage '{stage.name}' returns masks, which need an upright box, but it has "
            f"{setting}. Set region.cut to box, and remove region.upside_down."
        )
