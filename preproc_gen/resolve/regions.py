"""This module completes a later stage's `region` section, and checks that it can be served."""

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
# A detector that is itself a later stage runs on many regions, and its limit applies to each.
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
                "name. " + (suggest(region.after, earlier_names) if earlier_names else "Remove it.")
            )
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
    if previous_kind not in ("boxes", "classes"):
        raise InputError(
            f"The stage '{stage.name}' needs boxes or classes from the stage before it, but "
            f"'{region.after}' returns {previous_kind}. Name a detector or a classifier in "
            "region.after."
        )
    if region.upside_down is not None and previous_kind != "classes":
        raise InputError(
            f"The stage '{stage.name}' sets region.upside_down, which needs a classifier of "
            "directions, but it follows a detector. Name the classifier in region.after."
        )
    if region.cut != "aligned":
        return
    detector_name, _ = sources_of(pipeline, stage)
    detector = stage_named(pipeline, detector_name).model
    assert detector
    point_count = layout_of(detector).point_count
    if point_count != 5:
        raise InputError(
            f"The stage '{stage.name}' has region.cut = aligned, which needs five points for "
            f"each box, but {detector.path} returns {point_count}. Set region.cut to box."
        )
    if not region.template:
        raise InputError(
            f"The stage '{stage.name}' aligns faces to {stage.resize.width}x"
            f"{stage.resize.height}, and ArcFace has no template of that size. List the x and y "
            "of the five points in region.template."
        )


def _check_result(stage: Spec) -> None:
    """Refuse a stage whose result cannot be returned for a region."""
    assert stage.model
    region, kind = region_of(stage), kind_of(stage)
    if not kind.in_regions:
        raise InputError(
            f"A later stage must return classes, vectors, boxes, points or text, but "
            f"'{stage.name}' returns {kind.name}. Choose its decoder with model.decoder."
        )
    has_masks = any(output.name == tensors.MASK_GRID for output in kind.outputs(stage.model))
    is_warped = region.cut != "box" or region.upside_down is not None
    if has_masks and is_warped:
        raise InputError(
            f"The stage '{stage.name}' returns masks, which cannot be mapped back from a warped "
            "or rotated crop. Set region.cut to box, and remove region.upside_down."
        )
