"""What a model does, in words and as a spec."""

from typing import Any

import numpy as np

from preproc_gen.checks.audit import geometry_findings as geometry
from preproc_gen.checks.audit.diagnosis import diagnose
from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.pixel_findings import numbers, order_name
from preproc_gen.checks.audit.resampling import SPEC_FILTERS
from preproc_gen.checks.audit.values import TOLERANCE
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.loading import as_yaml, spec_from
from preproc_gen.spec.model import Spec


def describe(seen: Observation, expected: Spec) -> dict[str, str]:
    """Only what the probes showed."""
    subject, values = seen.subject, seen.values
    facts = {"input": "raw pixels" if subject.raw else "encoded files"}
    if subject.fixed_size:
        facts["input"] += " of one size, so other sizes say nothing of its rule"
    if not seen.placements:
        return facts
    if rule := geometry.closest_rule(seen, expected):
        facts["resize"] = geometry.describe_resize(rule)
        if rule.resize.mode.startswith("not_"):
            facts["resize"] += f"; rounds {geometry.describe_rounding(rule)}"
        facts["padding"] = geometry.describe_padding(rule)
        if rule.pads and rule.pad.sides == "two-sided":
            facts["padding"] += f"; odd pixel at the {rule.pad.odd_pixel}"
    if way := seen.shrinking or seen.growing:
        traits = [
            way.kernel,
            ("antialiased" if way.antialias else ""),
            ("sub-pixel scale" if way.subpixel else ""),
        ]
        facts["filter"] = ", ".join(filter(None, traits))
    if seen.border:
        facts["border"] = seen.border + (
            "" if seen.fill is None else f" {numbers(seen.fill.round(1))}"
        )
    facts["tensor"] = (
        f"{order_name(values)}, {str(subject.layout).upper()}, {subject.dtype}; "
        f"(level - {numbers(-values.bias / values.gain)}) / {numbers(1 / values.gain)}"
    )
    if seen.exif:
        applied = set(seen.exif.values())
        facts["exif"] = (
            "partly applied" if len(applied) > 1 else "applied" if True in applied else "ignored"
        )
    return facts


def as_spec_file(seen: Observation, expected: Spec) -> str:
    """The nearest spec, headed by what it does not reproduce."""
    rule = geometry.closest_rule(seen, expected)
    if rule is None or not seen.placements:
        raise InputError("No spec describes this model, because its geometry is unexplained.")
    spec = spec_from(
        {
            "input": "raw" if seen.subject.raw else "encoded",
            "decode": {"exif_orientation": all(seen.exif.values())},
            "resize": rule.resize.model_dump() | {"filter": _nearest_filter(seen)},
            "crop": rule.crop and rule.crop.model_dump(),
            "pad": pad_of(seen, rule),
            "tensor": tensor_of(seen),
        }
    )
    lines = ["# What `preproc-gen audit` found a model to do, faults included."]
    for finding in diagnose(seen, spec, "this spec"):
        lines.append(f"# Not reproduced: {finding.summary}.")
    return "\n".join([*lines, as_yaml(spec)])


def _nearest_filter(seen: Observation) -> str:
    way = seen.shrinking or seen.growing or SPEC_FILTERS["opencv_linear"]
    if not way.kernel.startswith(("linear", "cubic")):
        exact = [name for name, each in SPEC_FILTERS.items() if each.kernel == way.kernel]
        if exact:
            return exact[0]
    cubic, smooth = (
        way.kernel.startswith(("cubic", "Lanczos")),
        way.antialias or way.kernel == "area",
    )
    if smooth:
        return "pillow_bicubic" if cubic else "pillow_bilinear"
    return "opencv_cubic" if cubic else "opencv_linear"


def pad_of(seen: Observation, rule: Spec) -> dict[str, Any]:
    if not rule.pads:
        return {"sides": "none"}
    pad = rule.pad.model_dump(exclude={"fill", "after_normalize"}) | {
        "border": seen.border or "constant"
    }
    if seen.fill is None:
        return pad
    levels = np.clip(seen.fill.round(), 0, 255)
    output = seen.values.from_levels(seen.fill)[np.argsort(seen.values.order)]
    # Zeros written after normalising land near the mean, which may be near a whole level.
    if np.abs(seen.fill - levels).max() <= TOLERANCE and (output.any() or not levels.any()):
        return pad | {"fill": levels.tolist()}
    return pad | {"fill": _tidy(output), "after_normalize": True}


def tensor_of(seen: Observation) -> dict[str, Any]:
    values, dtype = seen.values, seen.subject.dtype
    divide_by = 1 if np.allclose(values.gain, 1, rtol=1e-3) else 255
    std = 1 / np.abs(values.gain * divide_by)
    return {
        "color": "bgr" if order_name(values) == "BGR" else "rgb",
        "layout": seen.subject.layout,
        "dtype": dtype if dtype == "float16" or (dtype, divide_by) == ("uint8", 1) else "float32",
        "divide_by": divide_by,
        "mean": _tidy(-values.bias * std),
        "std": _tidy(std),
    }


def _tidy(values: np.ndarray) -> list[float]:
    """The shortest decimals that float32's noise allows."""
    return [
        next(
            short
            for digits in range(12)
            if abs((short := round(value, digits) + 0) - value) <= 1e-6 * max(abs(value), 0.3)
        )
        for value in map(float, values)
    ]
