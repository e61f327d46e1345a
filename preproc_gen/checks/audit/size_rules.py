"""This module finds the rules of resizing, cropping and padding that fit measured placements.

A rule is a `Spec` in which only `resize`, `crop` and the geometry of `pad` have a meaning. Rules
are built without validation, because thousands are tried.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from preproc_gen.checks.audit.subject import Size
from preproc_gen.reference.geometry import Placement, place, resized_size
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Crop, Margins, Pad, Resize

_ROUNDINGS = ("half_even", "half_up", "dali", "floor", "ceil")
_CROP_ROUNDINGS = ("half_even", "half_up", "floor")
_STRIDES = (None, 8, 16, 32, 64, 128)
_MAX_PROBE_SIDE = 4096
# Probe sizes follow from the resize's target up to this length, so that they stay small.
_MAX_TARGET_SIDE = 1333
_BASE_SPEC = Spec()

# These build a section of a spec without validating it.
_resize: Any = Resize.model_construct
_crop: Any = Crop.model_construct
_pad: Any = Pad.model_construct


def odd(length: int) -> int:
    """Return the length if it is odd, and otherwise the next number."""
    return length | 1


def _rule(resize: Resize, crop: Crop | None, pad: Pad) -> Spec:
    return _BASE_SPEC.model_copy(update={"resize": resize, "crop": crop, "pad": pad})


def rules_that_agree(rules: Sequence[Spec], measured: Sequence[Placement]) -> list[Spec]:
    """Return the rules that give exactly the measured placements."""
    return [
        rule for rule in rules if all(place(rule, *actual.source) == actual for actual in measured)
    ]


def fitting_rules(measured: Sequence[Placement]) -> list[Spec]:
    """Return all the usual rules that give exactly the measured placements."""
    rules = []
    for resize in _candidate_resizes(measured):
        if all(resized_size(resize, *actual.source) == actual.resized for actual in measured):
            for crop, pad in _candidate_crops_and_pads(resize, measured[0]):
                rules.append(_rule(resize, crop, pad))
    return rules_that_agree(rules, measured)


def rules_with_multiples(measured: Sequence[Placement]) -> list[Spec]:
    """Return the fitting rules that round each side to a multiple, as DPT and YOLOS do."""
    lengths = sorted({length for placement in measured for length in placement.resized})
    resizes = []
    for multiple in (1, 8, 14, 16, 32, 64):
        if any(length % multiple for length in lengths):
            continue
        # The cap on the long side is rounded down too, so it may be above every measured length.
        caps = [length + extra for length in lengths[-2:] for extra in range(multiple)]
        for side in lengths:
            target = {"height": side, "width": side, "multiple": multiple if multiple > 1 else None}
            resizes.append(_resize(mode="least_change", **target))
            if multiple > 1:
                resizes += [
                    _resize(mode="not_smaller", rounding="floor", max_size=cap, **target)
                    for cap in caps
                ]
    rules = [_rule(resize, None, _pad(sides="none")) for resize in resizes]
    return rules_that_agree(rules, measured)


def _candidate_resizes(measured: Sequence[Placement]) -> Iterator[Resize]:
    """Yield every resize whose target is a measured size of the resized image or the canvas."""
    sizes = [size for placement in measured for size in (placement.resized, placement.canvas)]
    # Rounding down may leave even the limiting side one pixel short of its target.
    heights = sorted({height + extra for height, _ in sizes for extra in (0, 1)})
    widths = sorted({width + extra for _, width in sizes for extra in (0, 1)})
    yield _resize(mode="none")
    for height, width in product(heights, widths):
        target = {"height": height, "width": width}
        yield _resize(mode="stretch", **target)
        for rounding in ("half_even", "half_up", "floor", "ceil"):
            yield _resize(mode="fit_height", rounding=rounding, **target)
        for rounding, upscale in product(_ROUNDINGS, (True, False)):
            yield _resize(mode="not_larger", rounding=rounding, upscale=upscale, **target)
            if upscale and rounding != "dali":
                yield _resize(mode="not_smaller", rounding=rounding, **target)
    for side, cap, rounding in product(heights, widths, ("floor", "half_even")):
        if side < cap:
            yield _resize(
                mode="not_smaller", height=side, width=side, max_size=cap, rounding=rounding
            )


def _candidate_crops_and_pads(
    resize: Resize, placement: Placement
) -> Iterator[tuple[Crop | None, Pad]]:
    """Yield the crops and paddings that could follow a resize and give this placement."""
    no_padding = _pad(sides="none")
    yield None, no_padding
    margins = {side: getattr(placement, side) for side in ("top", "bottom", "left", "right")}
    if min(margins.values()) >= 0 and any(margins.values()):
        yield None, _pad(sides="none", margins=Margins.model_construct(None, **margins))
    if resize.mode in ("not_larger", "fit_height"):
        positions = (("two-sided", "end"), ("two-sided", "start"), ("one-sided", "end"))
        all_axes = ("both", "height", "width")
        for (sides, odd_pixel), stride, axes in product(positions, _STRIDES, all_axes):
            yield None, _pad(sides=sides, odd_pixel=odd_pixel, stride=stride, axes=axes)
    elif placement.canvas_height <= resize.height and placement.canvas_width <= resize.width:
        height, width = placement.canvas
        for rounding in _CROP_ROUNDINGS:
            yield _crop(height=height, width=width, rounding=rounding), no_padding


def distinguishing_sizes(rule: Spec) -> list[Size]:
    """Return image sizes that can tell apart the rules that share this rule's target size."""
    height = min(rule.resize.height, _MAX_TARGET_SIDE)
    width = min(rule.resize.width, _MAX_TARGET_SIDE)
    # These need no resizing, and leave an odd amount of padding.
    sizes = [(odd(2 * height // 3), width), (height, odd(2 * width // 3))]
    # These are halved, so their odd side comes out at exactly .5, where roundings differ. That
    # side is about 9/8 of the target. The two remainders give an even and an odd number before
    # the .5, which tells rounding half to even from the other roundings.
    for remainder in (1, 3):
        sizes.append((height * 9 // 32 * 4 + remainder, 2 * width))
        sizes.append((2 * height, width * 9 // 32 * 4 + remainder))
    # These are random sizes with the proportions of ordinary photos.
    generator = random.Random(0)
    for _ in range(120):
        long_side = generator.randint(max(100, height // 2, width // 2), 1500)
        short_side = round(long_side * generator.uniform(0.55, 1))
        is_wide = generator.random() < 0.5
        sizes.append((short_side, long_side) if is_wide else (long_side, short_side))
    # These also come out at .5, but by a ratio that float32 and float64 round differently.
    for factor, odd_offset in product((6, 10, 14), range(1, 60, 2)):
        twice_resized_height = height * 3 // 8 * 2 + odd_offset
        sizes.append((twice_resized_height * factor // 2, factor * width))
    return [size for size in sizes if max(size) <= _MAX_PROBE_SIDE]


def most_distinguishing_size(rules: Sequence[Spec], sizes: Sequence[Size]) -> Size | None:
    """Return the size that splits the rules into the most placements, or None if they all agree."""
    # A sample of about a hundred rules is enough to choose a good size.
    sample = rules[:: max(len(rules) // 100, 1)]
    outcome_counts = {size: len({place(rule, *size) for rule in sample}) for size in sizes}
    best = max(outcome_counts, key=outcome_counts.__getitem__)
    return best if outcome_counts[best] > 1 else None
