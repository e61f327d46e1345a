"""The resize and padding rules that agree with measured placements."""

import random
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from preproc_gen.checks.audit.subject import Size
from preproc_gen.reference.geometry import Placement, place, resized_size
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Crop, Margins, Pad, Resize

_ROUNDINGS: Any = ("half_even", "half_up", "dali", "floor", "ceil")
_CROP_ROUNDINGS: Any = ("half_even", "half_up", "floor")
_BASE = Spec()


def fitting_rules(measured: Sequence[Placement]) -> list[Spec]:
    """Each as a spec of which only `resize`, `crop` and the geometry of `pad` mean anything."""
    rules = [
        _BASE.model_copy(update={"resize": resize, "crop": crop, "pad": pad})
        for resize in _resize_rules(measured)
        if all(resized_size(resize, *each.source) == each.resized for each in measured)
        for crop, pad in _placements(resize, measured[0])
    ]
    return agreeing(rules, measured)


def rules_with_multiples(measured: Sequence[Placement]) -> list[Spec]:
    """DPT's and YOLOS's, whose targets need not be among the sizes that come out."""
    lengths = sorted({length for each in measured for length in each.resized})
    build: Any = Resize.model_construct
    rules = []
    for multiple in (each for each in (1, 8, 14, 16, 32, 64) if not any(n % each for n in lengths)):
        for side in lengths:
            square = {"height": side, "width": side, "multiple": multiple if multiple > 1 else None}
            rules.append(build(mode="least_change", **square))
            caps = [
                cap + extra for cap in lengths[-2:] for extra in range(multiple) if multiple > 1
            ]
            rules += [
                build(mode="not_smaller", rounding="floor", max_size=cap, **square) for cap in caps
            ]
    bare: Any = Pad.model_construct(sides="none")
    return agreeing(
        [_BASE.model_copy(update={"resize": each, "pad": bare}) for each in rules], measured
    )


def agreeing(rules: Sequence[Spec], measured: Sequence[Placement]) -> list[Spec]:
    return [rule for rule in rules if all(place(rule, *each.source) == each for each in measured)]


def _resize_rules(measured: Sequence[Placement]) -> Iterator[Resize]:
    # Rounding may leave even the limiting side one pixel off its target.
    sizes = [size for each in measured for size in (each.resized, each.canvas)]
    heights = sorted({height + off for height, _ in sizes for off in (0, 1)})
    widths = sorted({width + off for _, width in sizes for off in (0, 1)})
    build = Resize.model_construct
    yield build(mode="none")
    for height, width in product(heights, widths):
        yield build(mode="stretch", height=height, width=width)
        for rounding in ("half_even", "half_up", "floor", "ceil"):
            yield build(mode="fit_height", height=height, width=width, rounding=rounding)
        for rounding, upscale in product(_ROUNDINGS, (True, False)):
            yield build(height=height, width=width, rounding=rounding, upscale=upscale)
            if upscale and rounding != "dali":
                yield build(mode="not_smaller", height=height, width=width, rounding=rounding)
    for side, cap, rounding in product(heights, widths, ("floor", "half_even")):
        if side < cap:
            cover: Any = {"mode": "not_smaller", "rounding": rounding}
            yield build(height=side, width=side, max_size=cap, **cover)


def _placements(resize: Resize, seen: Placement) -> Iterator[tuple[Crop | None, Pad]]:
    build: Any = Pad.model_construct
    bare = build(sides="none")
    yield None, bare
    around = {"top": seen.top, "bottom": seen.bottom, "left": seen.left, "right": seen.right}
    if min(around.values()) >= 0 and any(around.values()):
        yield None, build(sides="none", margins=Margins.model_construct(None, **around))
    if resize.mode in ("not_larger", "fit_height"):
        sides = (("two-sided", "end"), ("two-sided", "start"), ("one-sided", "end"))
        for (side, odd), stride, axes in product(
            sides, (None, 8, 16, 32, 64, 128), ("both", "height", "width")
        ):
            yield None, build(sides=side, odd_pixel=odd, stride=stride, axes=axes)
    elif seen.canvas_height <= resize.height and seen.canvas_width <= resize.width:
        for rounding in _CROP_ROUNDINGS:
            size: Any = {"height": seen.canvas_height, "width": seen.canvas_width}
            yield Crop.model_construct(rounding=rounding, **size), bare


def telling_sizes(rule: Spec) -> list[Size]:
    """Ordinary sizes at which rules for this target may part ways, ties and odd padding first."""
    height, width = min(rule.resize.height, 1333), min(rule.resize.width, 1333)
    sizes = [(2 * height // 3 | 1, width), (height, 2 * width // 3 | 1)]
    for odd in (1, 3):
        sizes += [(height * 9 // 32 * 4 + odd, 2 * width), (2 * height, width * 9 // 32 * 4 + odd)]
    chance = random.Random(0)
    for _ in range(120):
        long = chance.randint(max(100, height // 2, width // 2), 1500)
        short = round(long * chance.uniform(0.55, 1))
        sizes.append((short, long) if chance.random() < 0.5 else (long, short))
    # Ties whose ratio is not exact in binary, where float32 and float64 round differently.
    for factor, odd in product((6, 10, 14), range(1, 60, 2)):
        sizes.append(((height * 3 // 8 * 2 + odd) * factor // 2, factor * width))
    return [size for size in sizes if max(size) <= 4096]


def most_telling(rules: Sequence[Spec], sizes: Sequence[Size]) -> Size | None:
    """The size that best tells these rules apart, if any does."""
    rules = rules[:: max(len(rules) // 100, 1)]
    outcomes = {size: len({place(rule, *size) for rule in rules}) for size in sizes}
    best = max(outcomes, key=outcomes.__getitem__)
    return best if outcomes[best] > 1 else None
