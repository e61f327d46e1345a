"""This module describes what a model was observed to do, in words and as a spec."""

from typing import Any

import numpy as np

from preproc_gen.checks.audit import geometry_findings as geometry
from preproc_gen.checks.audit.diagnosis import diagnose
from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.resampling import SPEC_FILTERS
from preproc_gen.checks.audit.values import TOLERANCE, numbers_text
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.loading import as_yaml, spec_from
from preproc_gen.spec.model import Spec


def describe(observation: Observation, expected: Spec) -> dict[str, str]:
    """Return a phrase for each part of the preprocessing that the probes have shown."""
    subject, normalization = observation.subject, observation.normalization
    facts = {"input": "raw pixels" if subject.raw else "encoded files"}
    if subject.fixed_size:
        facts["input"] += " of one fixed size, so its rule for other sizes cannot be probed"
    if not observation.placements:
        return facts
    if rule := geometry.closest_rule(observation, expected):
        facts |= _describe_geometry(rule)
    if resampling := observation.shrinking or observation.growing:
        facts["filter"] = resampling.kernel
        if resampling.antialias:
            facts["filter"] += ", antialiased"
        if resampling.subpixel:
            facts["filter"] += ", sub-pixel scale"
    if observation.border:
        facts["border"] = observation.border
    if observation.fill is not None:
        facts["border"] += f" {numbers_text(observation.fill.round(1))}"
    mean, std = (
        numbers_text(-normalization.bias / normalization.gain),
        numbers_text(1 / normalization.gain),
    )
    facts["tensor"] = (
        f"{normalization.order_name}, {str(subject.layout).upper()}, {subject.dtype}; "
        f"(level - {mean}) / {std}"
    )
    if observation.exif:
        facts["exif"] = _describe_exif(list(observation.exif.values()))
    return facts


def _describe_exif(is_applied: list[bool]) -> str:
    if all(is_applied):
        return "applied"
    return "partly applied" if any(is_applied) else "ignored"


def _describe_geometry(rule: Spec) -> dict[str, str]:
    resize, padding = geometry.describe_resize(rule), geometry.describe_padding(rule)
    if rule.resize.mode in ("not_larger", "not_smaller"):
        resize += f"; rounds {geometry.ROUNDING_WORDS[rule.resize.rounding]}"
    if rule.pads and rule.pad.sides == "two-sided":
        padding += f"; odd pixel at the {rule.pad.odd_pixel}"
    return {"resize": resize, "padding": padding}


def as_spec_file(observation: Observation, expected: Spec) -> str:
    """Return the nearest spec as YAML, under comments that list what it does not reproduce."""
    rule = geometry.closest_rule(observation, expected)
    if rule is None or not observation.placements:
        raise InputError(
            "No spec can be written, because this model's sizes and offsets follow no known rule. "
            "Look at the pictures of its `unexplained` findings."
        )
    spec = spec_from(
        {
            "input": "raw" if observation.subject.raw else "encoded",
            "decode": {"exif_orientation": all(observation.exif.values())},
            "resize": rule.resize.model_dump() | {"filter": _nearest_filter(observation)},
            "crop": rule.crop and rule.crop.model_dump(),
            "pad": pad_settings(observation, rule),
            "tensor": tensor_settings(observation),
        }
    )
    lines = ["# What `preproc-gen audit` found a model to do, faults included."]
    for finding in diagnose(observation, spec, "this spec"):
        lines.append(f"# Not reproduced: {finding.summary}.")
    return "\n".join([*lines, as_yaml(spec)])


def _nearest_filter(observation: Observation) -> str:
    """Return the spec's name for the observed filter, or for the one that is most like it."""
    resampling = observation.shrinking or observation.growing or SPEC_FILTERS["opencv_linear"]
    # Several spec filters share the linear and cubic kernels, so antialiasing decides for those.
    if not resampling.kernel.startswith(("linear", "cubic")):
        for name, spec_filter in SPEC_FILTERS.items():
            if spec_filter.kernel == resampling.kernel:
                return name
    is_sharp = resampling.kernel.startswith(("cubic", "Lanczos"))
    if resampling.antialias:
        return "pillow_bicubic" if is_sharp else "pillow_bilinear"
    return "opencv_cubic" if is_sharp else "opencv_linear"


def pad_settings(observation: Observation, rule: Spec) -> dict[str, Any]:
    """Return a spec's `pad` section, with the rule's geometry and the observed border and fill."""
    if not rule.pads:
        return {"sides": "none"}
    pad = rule.pad.model_dump(exclude={"fill", "after_normalize"})
    pad["border"] = observation.border or "constant"
    fill, normalization = observation.fill, observation.normalization
    if fill is None:
        return pad
    levels = np.clip(fill.round(), 0, 255)
    normalized_rgb = normalization.from_levels(fill)[np.argsort(normalization.order)]
    is_whole_level = np.abs(fill - levels).max() <= TOLERANCE
    # A model that pads with zeros after normalising seems to pad with its mean colour. That colour
    # can be near a whole grey level by chance, so this case is tested separately.
    is_zero_after_normalizing = not normalized_rgb.any() and levels.any()
    if is_whole_level and not is_zero_after_normalizing:
        return pad | {"fill": levels.tolist()}
    return pad | {"fill": _shortest_decimals(normalized_rgb), "after_normalize": True}


def tensor_settings(observation: Observation) -> dict[str, Any]:
    """Return a spec's `tensor` section, with the observed order, layout, type and values."""
    normalization, dtype = observation.normalization, observation.subject.dtype
    divide_by = 1 if np.allclose(normalization.gain, 1, rtol=1e-3) else 255
    std = 1 / np.abs(normalization.gain * divide_by)
    is_supported_type = dtype == "float16" or (dtype == "uint8" and divide_by == 1)
    return {
        "color": "bgr" if normalization.order_name == "BGR" else "rgb",
        "layout": observation.subject.layout,
        "dtype": dtype if is_supported_type else "float32",
        "divide_by": divide_by,
        "mean": _shortest_decimals(-normalization.bias * std),
        "std": _shortest_decimals(std),
    }


def _shortest_decimals(values: np.ndarray) -> list[float]:
    """Round each value to the fewest digits that stay within the precision of float32."""
    shortened = []
    for value in map(float, values):
        digits = 0
        while abs(round(value, digits) - value) > 1e-6 * max(abs(value), 0.3):
            digits += 1
        # Adding 0 turns -0.0 into 0.0.
        shortened.append(round(value, digits) + 0)
    return shortened
