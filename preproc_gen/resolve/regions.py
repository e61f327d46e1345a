"""Which earlier boxes a later stage is shown, and whether it can be."""

import numpy as np

from preproc_gen.models.result_kinds.boxes import layout_of
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.models.stage_sources import class_numbers, region_of, sources_of, stage_named
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.spec.model import Spec

# Where ArcFace has the eyes, the nose and the corners of the mouth, at 112x112.
_ARCFACE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)


def _arcface(height: int, width: int) -> tuple[float, ...] | None:
    """At the sizes for which insightface has a rule."""
    if (height, width) == (112, 96):
        points = _ARCFACE - (8, 0)
    elif height == width and height % 112 == 0:
        points = _ARCFACE * height / 112
    elif height == width and height % 128 == 0:
        points = (_ARCFACE + np.array([8, 0])) * height / 128
    else:
        return None
    return tuple(points.ravel().round(6).tolist())


def fitted(spec: Spec, stage: Spec) -> Spec:
    """`spec` has the stages before it. Refuses one that cannot go on from them."""
    region, earlier = region_of(stage), [each.name for each in spec.then]
    if region.after == spec.name and region.after not in earlier:
        stage = stage.changed("region", after=None)
    elif region.after and region.after not in earlier:
        raise InputError(
            f"region.after = {region.after} (in '{stage.name}'): no earlier stage has that name. "
            + (suggest(region.after, earlier) if earlier else "Remove it.")
        )
    if region.cut == "aligned" and not region.template:
        stage = stage.changed("region", template=_arcface(stage.resize.height, stage.resize.width))
    if problem := _problem(spec, stage):
        raise InputError(f"The stage '{stage.name}' {problem}.")
    class_numbers(spec, stage)
    return stage


def _problem(spec: Spec, stage: Spec) -> str | None:
    region, kind = region_of(stage), kind_of(stage)
    before = kind_of(stage_named(spec, region.after))
    if before.name not in ("boxes", "classes"):
        return f"cannot go on from {before.name}. Name a detector or a classifier in region.after"
    detector = stage_named(spec, sources_of(spec, stage)[0]).model
    assert detector and stage.model
    has_masks = any(each.name == tensors.MASK_GRID for each in kind.outputs(stage.model))
    is_aligned = region.cut == "aligned"
    problems = {
        f"gives {kind.name}, and a later stage gives classes, vectors, boxes, points or text. "
        "Name its model.decoder": not kind.in_regions,
        "has masks, which cannot be mapped back through a warp or a turn. Use cut: box": has_masks
        and (region.cut != "box" or region.upside_down is not None),
        f"is aligned by five points, which {detector.path} does not give. Use cut: box": is_aligned
        and layout_of(detector).point_count != 5,
        "has a size for which ArcFace has no template. Give region.template": is_aligned
        and not region.template,
        "has region.upside_down, which needs a classifier of directions. Name that in "
        "region.after": region.upside_down is not None and before.name != "classes",
    }
    return next((problem for problem, applies in problems.items() if applies), None)
