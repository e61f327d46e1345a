"""This module finds differences in sizes and offsets, and describes geometry in words.

A rule is a `Spec` that stands only for a way to resize, crop and pad. See `size_rules.py`.
"""

from collections.abc import Iterator
from typing import Any

from preproc_gen.checks.audit.finding import Finding
from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.subject import size_text
from preproc_gen.reference.geometry import Placement, place
from preproc_gen.spec.model import Spec

ROUNDING_WORDS = {
    "half_even": "half to even (Python's round)",
    "half_up": "half up",
    "dali": "half up in float32 (DALI's not_larger)",
    "floor": "down",
    "ceil": "up",
}
_ODD_PIXEL_WORDS = {
    "start": "at the top and left",
    "end": "at the bottom and right",
    "drop": "nowhere",
}


def _geometry_traits(spec: Spec) -> dict[str, Any]:
    """Return a spec's geometry as values that can differ independently of one another."""
    resize, pad, crop = spec.resize, spec.pad, spec.crop
    return {
        "resize_rule": (resize.mode, resize.height, resize.width, resize.max_size, resize.upscale),
        "crop": crop and (crop.height, crop.width),
        "size_rounding": resize.rounding,
        "crop_offset": crop and crop.rounding,
        "padding_sides": spec.pads and (pad.margins or (pad.sides, pad.stride, pad.axes)),
        "odd_padding_side": pad.odd_pixel,
    }


def closest_rule(observation: Observation, expected: Spec) -> Spec | None:
    """Return the rule that is most like the expected one, of those that fit all the probes.

    This way, the model is blamed only for differences that a probe has really shown.
    """
    if all(place(expected, *actual.source) == actual for actual in observation.placements):
        return expected
    expected_traits = _geometry_traits(expected)

    def distance(rule: Spec) -> tuple[int, int]:
        """Count the traits that differ and then, to break a tie, the resize keys that differ."""
        traits = _geometry_traits(rule)
        differing_traits = sum(value != expected_traits[key] for key, value in traits.items())
        differing_keys = sum(value != getattr(expected.resize, key) for key, value in rule.resize)
        return differing_traits, differing_keys

    return min(observation.rules, key=distance, default=None)


def describe_resize(spec: Spec) -> str:
    """Return a phrase for the resize and the crop, such as "fits the image inside 640x640"."""
    resize = spec.resize
    target = size_text((resize.height, resize.width))
    text = {
        "not_larger": f"fits the image inside {target}",
        "not_smaller": f"scales the image to cover {target}",
        "at_least": f"enlarges the image to cover {target} if it is smaller",
        "least_change": f"scales the image as little as it can to bring one side to {target}",
        "fit_height": f"scales the image to the height of {target}, but not wider",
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
    """Return a phrase for the padding, such as "pads on both sides"."""
    pad = spec.pad
    if not spec.pads:
        return "does not pad"
    if pad.margins:
        return "adds margins of " + ", ".join(f"{side} {length}" for side, length in pad.margins)
    text = "pads on both sides" if pad.sides == "two-sided" else "pads at the bottom and right"
    if pad.axes != "both":
        text += f", the {pad.axes} only"
    if pad.stride:
        text += f", to a multiple of {pad.stride}"
    return text


def _describe_placement(placement: Placement) -> str:
    resized, canvas = size_text(placement.resized), size_text(placement.canvas)
    return f"{resized} at left {placement.left}, top {placement.top} on {canvas}"


def _evidence(cause: str, actual: Placement, wanted: Placement) -> str:
    if cause == "size_rounding":
        return (
            f"it is resized to {size_text(actual.resized)} instead of {size_text(wanted.resized)}"
        )
    if cause in ("odd_padding_side", "crop_offset"):
        side = "top" if actual.top != wanted.top else "left"
        return f"the {side} offset is {getattr(actual, side)} instead of {getattr(wanted, side)}"
    return f"{_describe_placement(actual)} instead of {_describe_placement(wanted)}"


def geometry_findings(
    observation: Observation, expected: Spec, spec_name: str
) -> Iterator[Finding]:
    """Yield differences in geometry. `spec_name` is what the findings call the expected spec."""
    for cause, fixed_rule, summary in _suspected_causes(observation, expected, spec_name):
        # A cause is reported only if fixing it would change the placement of some probe.
        for actual in observation.placements:
            if (wanted := place(fixed_rule, *actual.source)) != actual:
                yield Finding(cause, summary, actual.source, _evidence(cause, actual, wanted))
                break


def _suspected_causes(
    observation: Observation, expected: Spec, spec_name: str
) -> Iterator[tuple[str, Spec, str]]:
    """Yield each possible cause, the model's rule with only that cause fixed, and a summary."""
    rule = closest_rule(observation, expected)
    if rule is None:
        yield "unexplained", expected, "The sizes and offsets follow no known rule"
        return
    actual_traits, expected_traits = _geometry_traits(rule), _geometry_traits(expected)
    differing = {key for key, value in actual_traits.items() if value != expected_traits[key]}
    same_mode = rule.resize.mode == expected.resize.mode and bool(rule.crop) == bool(expected.crop)
    if differing & {"resize_rule", "crop"}:
        resize = expected.resize.model_copy(update={"rounding": rule.resize.rounding})
        fixed_rule = rule.model_copy(update={"resize": resize, "crop": expected.crop})
        yield (
            "resize_rule",
            fixed_rule if same_mode else expected,
            f"The model {describe_resize(rule)}, but {spec_name} {describe_resize(expected)}",
        )
    if expected.resize.mode in ("not_larger", "not_smaller"):
        yield (
            "size_rounding",
            rule.changed("resize", rounding=expected.resize.rounding),
            f"The model rounds sizes {ROUNDING_WORDS[rule.resize.rounding]}, but {spec_name} "
            f"rounds them {ROUNDING_WORDS[expected.resize.rounding]}",
        )
    if rule.crop and expected.crop:
        yield (
            "crop_offset",
            rule.changed("crop", rounding=expected.crop.rounding),
            f"The model rounds the crop's offset {ROUNDING_WORDS[rule.crop.rounding]}, but "
            f"{spec_name} rounds it {ROUNDING_WORDS[expected.crop.rounding]}",
        )
    if same_mode and "padding_sides" in differing:
        pad = expected.pad.model_copy(update={"odd_pixel": rule.pad.odd_pixel})
        yield (
            "padding_sides",
            rule.model_copy(update={"pad": pad}),
            f"The model {describe_padding(rule)}, but {spec_name} {describe_padding(expected)}",
        )
    if expected.pads and expected.pad.sides == "two-sided":
        yield (
            "odd_padding_side",
            rule.changed("pad", odd_pixel=expected.pad.odd_pixel),
            f"The model puts an odd pixel of padding {_ODD_PIXEL_WORDS[rule.pad.odd_pixel]}, but "
            f"{spec_name} puts it {_ODD_PIXEL_WORDS[expected.pad.odd_pixel]}",
        )
