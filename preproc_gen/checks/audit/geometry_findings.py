"""Differences in sizes and offsets."""

from collections.abc import Iterator
from typing import Any

from preproc_gen.checks.audit.finding import Finding
from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.subject import size_text
from preproc_gen.reference.geometry import Placement, place
from preproc_gen.spec.model import Spec

_ROUNDINGS = {
    "half_even": "half to even, as Python's round",
    "half_up": "half up",
    "dali": "half up in float32, as DALI's not_larger",
    "floor": "down",
    "ceil": "up",
}


def _traits(spec: Spec) -> dict[str, Any]:
    resize, pad, crop = spec.resize, spec.pad, spec.crop
    return {
        "resize_rule": (resize.mode, resize.height, resize.width, resize.max_size, resize.upscale),
        "crop": crop and (crop.height, crop.width),
        "size_rounding": resize.rounding,
        "crop_offset": crop and crop.rounding,
        "padding_sides": spec.pads and (pad.margins or (pad.sides, pad.stride, pad.axes)),
        "odd_padding_side": pad.odd_pixel,
    }


def closest_rule(seen: Observation, expected: Spec) -> Spec | None:
    """Of the rules that the probes cannot tell apart, the one that accuses the model least."""
    if all(place(expected, *each.source) == each for each in seen.placements):
        return expected
    wanted = _traits(expected)

    def distance(rule: Spec) -> tuple[int, int]:
        differing = sum(value != wanted[key] for key, value in _traits(rule).items())
        in_resize = sum(value != getattr(expected.resize, key) for key, value in rule.resize)
        return differing, in_resize

    return min(seen.rules, key=distance, default=None)


def describe_resize(spec: Spec) -> str:
    resize = spec.resize
    target = size_text((resize.height, resize.width))
    text = {
        "not_larger": f"fits the image inside {target}",
        "not_smaller": f"scales the image to cover {target}",
        "at_least": f"enlarges the image until it covers {target}, and never shrinks it to that",
        "least_change": f"scales the image as little as brings one side to {target}",
        "fit_height": f"scales the image to the height of {target}, and no wider",
        "stretch": f"stretches the image to {target}",
        "none": "leaves the image at its size",
    }[resize.mode]
    if resize.max_size:
        text += f" with the long side at most {resize.max_size}"
    if resize.mode == "not_larger" and not resize.upscale:
        text += " without upscaling"
    if spec.crop:
        text += f" and crops {size_text((spec.crop.height, spec.crop.width))}"
    return text


def describe_padding(spec: Spec) -> str:
    pad = spec.pad
    if not spec.pads:
        return "does not pad"
    if pad.margins:
        return "adds margins of " + ", ".join(f"{side} {length}" for side, length in pad.margins)
    text = "pads on both sides" if pad.sides == "two-sided" else "pads at the bottom and right"
    text += "" if pad.axes == "both" else f", the {pad.axes} only"
    return text + (f", to a multiple of {pad.stride}" if pad.stride else "")


def describe_rounding(spec: Spec) -> str:
    return _ROUNDINGS[spec.resize.rounding]


def _placed(where: Placement) -> str:
    resized, canvas = size_text(where.resized), size_text(where.canvas)
    return f"{resized} at left {where.left}, top {where.top} on {canvas}"


def _finding(seen: Observation, cause: str, cured: Spec, summary: str, cure: str) -> list[Finding]:
    """A finding only if some measured size differs from what the cured rule would give."""
    for actual in seen.placements:
        wanted = place(cured, *actual.source)
        if wanted == actual:
            continue
        evidence = f"{_placed(actual)}, for {_placed(wanted)}"
        if cause == "size_rounding":
            evidence = f"{size_text(actual.resized)} for {size_text(wanted.resized)}"
        elif cause in ("odd_padding_side", "crop_offset"):
            side = "top" if actual.top != wanted.top else "left"
            evidence = f"{side} {getattr(actual, side)} for {getattr(wanted, side)}"
        return [Finding(cause, summary, actual.source, evidence, cure)]
    return []


def geometry_findings(seen: Observation, expected: Spec, name: str) -> Iterator[Finding]:
    found = closest_rule(seen, expected)
    if found is None:
        summary = "The sizes and offsets follow no known rule"
        yield from _finding(
            seen, "unexplained", expected, summary, "check the resize and crop arguments"
        )
        return
    actual, wanted = _traits(found), _traits(expected)
    same_mode = found.resize.mode == expected.resize.mode and bool(found.crop) == bool(
        expected.crop
    )
    if any(actual[key] != wanted[key] for key in ("resize_rule", "crop")):
        rule = expected.resize.model_copy(update={"rounding": found.resize.rounding})
        cured = found.model_copy(update={"resize": rule, "crop": expected.crop})
        cure = f'pass mode="{rule.mode}" and size=({rule.height}, {rule.width}) to resize'
        cure += "" if rule.upscale else ", and cap the size at the image's own"
        yield from _finding(
            seen,
            "resize_rule",
            cured if same_mode else expected,
            f"The model {describe_resize(found)}, and {name} {describe_resize(expected)}",
            "remove the resize" if rule.mode == "none" else cure,
        )
    yield from _finding(
        seen,
        "size_rounding",
        found.changed(
            "resize",
            rounding=expected.resize.rounding
            if expected.resize.mode.startswith("not")
            else found.resize.rounding,
        ),
        f"The model rounds sizes {describe_rounding(found)}, "
        f"and {name} {describe_rounding(expected)}",
        "compute the size in the graph from peek_image_shape, in FLOAT64, and pass it to resize",
    )
    if found.crop and expected.crop:
        yield from _finding(
            seen,
            "crop_offset",
            found.changed("crop", rounding=expected.crop.rounding),
            f"The crop's offset is rounded {_ROUNDINGS[found.crop.rounding]}, and in {name} "
            f"{_ROUNDINGS[expected.crop.rounding]}",
            'pass rounding="truncate" to crop to round down, or compute the offset and use slice',
        )
    if same_mode and actual["padding_sides"] != wanted["padding_sides"]:
        pad = expected.pad.model_copy(update={"odd_pixel": found.pad.odd_pixel})
        cure = 'pad with crop, out_of_bounds_policy="pad" and crop_pos_x = crop_pos_y = '
        cure += "0.5" if pad.sides == "two-sided" else "0"
        yield from _finding(
            seen,
            "padding_sides",
            found.model_copy(update={"pad": pad}),
            f"The model {describe_padding(found)}, and {name} {describe_padding(expected)}",
            f"{cure}, to the size expected" if expected.pads else "remove the padding",
        )
    if expected.pads and expected.pad.sides == "two-sided":
        places = {"start": "at the top and left", "end": "at the bottom and right"}
        rounding = "truncate" if expected.pad.odd_pixel == "end" else "round"
        yield from _finding(
            seen,
            "odd_padding_side",
            found.changed("pad", odd_pixel=expected.pad.odd_pixel),
            f"The odd pixel of padding is {places[found.pad.odd_pixel]}, and {name} puts it "
            f"{places[expected.pad.odd_pixel]}",
            f'pass rounding="{rounding}" to crop',
        )
