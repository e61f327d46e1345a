"""This module finds differences in the filter, the border, the values and the EXIF orientation.

In each function, `spec_name` is what the findings call the expected spec.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from preproc_gen.checks.audit import resampling
from preproc_gen.checks.audit.finding import Finding
from preproc_gen.checks.audit.observation import EXIF_SIZE, Observation, exif_probe
from preproc_gen.checks.audit.resampling import SPEC_FILTERS, Resampling
from preproc_gen.checks.audit.values import TOLERANCE, Normalization, numbers_text
from preproc_gen.spec.model import Spec


def filter_findings(observation: Observation, expected: Spec, spec_name: str) -> Iterator[Finding]:
    """Yield differences in the kernel, in antialiasing and in sub-pixel scaling."""
    actual = observation.shrinking or observation.growing
    wanted, probes = SPEC_FILTERS[expected.resize.filter], observation.probes
    if actual is None or expected.resize.mode == "none":
        return

    def finding(cause: str, fixed: Resampling, summary: str) -> Finding:
        """Return a finding whose evidence is how far the output is from the fixed filter's."""
        errors = [resampling.max_error(fixed, probe, samples=48) for probe in probes]
        size = probes[int(np.argmax(errors))].placement.source
        evidence = f"an image of noise differs by up to {max(errors):.0f} grey levels"
        return Finding(cause, summary, size, evidence)

    growing, reweighted = observation.growing, replace(actual, reweights=True)
    if actual.kernel != wanted.kernel:
        summary = f"The filter is {actual.kernel}, but {spec_name} uses {wanted.kernel}"
        yield finding("filter", replace(actual, kernel=wanted.kernel), summary)
    elif growing and growing.kernel != wanted.kernel:
        summary = (
            f"The filter is {growing.kernel} when it enlarges, but {spec_name} uses {wanted.kernel}"
        )
        yield finding("filter", replace(growing, kernel=wanted.kernel), summary)
    elif actual.antialias and wanted.antialias and not actual.reweights:  # noqa: SIM102
        # A crop may remove the edges. Reweighting then fits too, and there is nothing to report.
        if resampling.first_mismatch(reweighted, probes):
            summary = f"The filter repeats the edge pixel, but {spec_name} reweights as Pillow does"
            yield finding("filter", reweighted, summary)
    if observation.shrinking and actual.can_antialias and actual.antialias != wanted.antialias:
        state = {True: "on", False: "off"}
        summary = (
            f"Antialiasing is {state[actual.antialias]}, but {spec_name} has it "
            f"{state[wanted.antialias]}"
        )
        yield finding("antialias", replace(actual, antialias=wanted.antialias), summary)
    if actual.subpixel:
        summary = (
            f"The model scales by the exact ratio, but {spec_name} scales to a whole-number size"
        )
        yield finding("subpixel_scale", replace(actual, subpixel=None), summary)


def expected_fill(expected: Spec) -> np.ndarray:
    """Return the values that the padding should have in the output, in its channel order."""
    normalization, fill = Normalization.of(expected.tensor), np.array(expected.fill)
    return (
        fill[list(normalization.order)]
        if expected.pad.after_normalize
        else normalization.from_levels(fill)
    )


def border_findings(observation: Observation, expected: Spec, spec_name: str) -> Iterator[Finding]:
    """Yield a difference in the padding's mode or in its colour."""
    if observation.border is None or not expected.pads:
        return
    size = next(probe.placement.source for probe in observation.probes if probe.is_padded)
    pad = expected.pad
    if observation.border != pad.border:
        summary = f"The border is {observation.border}, but {spec_name} uses {pad.border}"
        yield Finding("border", summary, size, f"{observation.border} instead of {pad.border}")
        return
    if observation.fill is None:
        return
    actual_output, fill = (
        observation.normalization.from_levels(observation.fill),
        np.array(expected.fill),
    )
    # A wrong normalisation has its own finding, and must not cause a second one here. So the fill
    # passes if its output values are right, or if its grey levels before normalising are right.
    output_error = np.abs(
        (actual_output - expected_fill(expected)) / observation.normalization.gain
    ).max()
    level_error = np.inf if pad.after_normalize else np.abs(observation.fill - fill).max()
    if min(output_error, level_error) > TOLERANCE:
        actual = actual_output if pad.after_normalize else observation.fill.round(1)
        unit = "after normalising" if pad.after_normalize else "in grey levels"
        evidence = f"{numbers_text(actual)} instead of {numbers_text(fill)}, {unit}"
        yield Finding("fill", f"The padding's colour is not that of {spec_name}", size, evidence)


def _black_and_white(normalization: Normalization) -> np.ndarray:
    """Return the output for black in one row, and the output for white in another."""
    return np.array([normalization.bias, normalization.bias + 255 * normalization.gain])


def value_findings(observation: Observation, expected: Spec, spec_name: str) -> Iterator[Finding]:
    """Yield differences in the channel order and in the normalisation."""
    if not observation.placements:
        return
    actual, wanted = observation.normalization, Normalization.of(expected.tensor)
    size = observation.placements[0].source
    if actual.order != wanted.order:
        yield Finding(
            "channel_order",
            f"The channels are {actual.order_name}, but {spec_name} has {wanted.order_name}",
            size,
            f"red comes out in channel {actual.order.index(0)} instead of {wanted.order.index(0)}",
        )
    actual_range, wanted_range = _black_and_white(actual), _black_and_white(wanted)
    # A wrong channel order has its own finding, and may come before or after the normalisation.
    reordered_range = actual_range[:, [actual.order.index(colour) for colour in wanted.order]]
    errors = [
        np.abs((value_range - wanted_range) / wanted.gain).max()
        for value_range in (actual_range, reordered_range)
    ]
    if min(errors) > TOLERANCE:
        actual_text = " to ".join(map(numbers_text, actual_range))
        wanted_text = " to ".join(map(numbers_text, wanted_range))
        evidence = f"black to white is {actual_text} instead of {wanted_text}"
        yield Finding(
            "normalization", f"The scale, mean or std is not that of {spec_name}", size, evidence
        )


def exif_findings(observation: Observation, expected: Spec, spec_name: str) -> Iterator[Finding]:
    """Yield a difference in whether photos are turned upright."""
    should_apply = expected.decode.exif_orientation
    wrong = [
        orientation for orientation, applied in observation.exif.items() if applied != should_apply
    ]
    if not wrong:
        return
    actual, wanted = ("ignores", "applies") if should_apply else ("applies", "ignores")
    yield Finding(
        "exif",
        f"The model {actual} EXIF orientation, but {spec_name} {wanted} it",
        EXIF_SIZE,
        f"a JPEG with orientation {wrong[0]} comes out {'as stored' if should_apply else 'turned'}",
        exif_probe(wrong[0]),
    )
