"""Differences in filter, border, colour and orientation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from preproc_gen.checks.audit import resampling
from preproc_gen.checks.audit.finding import Finding
from preproc_gen.checks.audit.observation import EXIF_SIZE, Observation, exif_probe
from preproc_gen.checks.audit.resampling import SPEC_FILTERS, Resampling
from preproc_gen.checks.audit.values import TOLERANCE, Values
from preproc_gen.protocol.tensors import DALI_BORDERS
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Tensor


def numbers(values: np.ndarray) -> str:
    parts = [f"{round(float(value), 4) + 0:.4g}" for value in values]
    return parts[0] if len(set(parts)) == 1 else f"[{', '.join(parts)}]"


def values_of(tensor: Tensor) -> Values:
    std = np.array(tensor.std)
    order = (0, 1, 2) if tensor.color == "rgb" else (2, 1, 0)
    return Values(order, 1 / (std * tensor.divide_by), -np.array(tensor.mean) / std)


def order_name(values: Values) -> str:
    return "".join("RGB"[channel] for channel in values.order)


def filter_findings(seen: Observation, expected: Spec, name: str) -> Iterator[Finding]:
    found, wanted = seen.shrinking or seen.growing, SPEC_FILTERS[expected.resize.filter]
    if found is None or expected.resize.mode == "none":
        return

    def finding(cause: str, cured: Resampling, summary: str, cure: str) -> Finding:
        errors = [resampling.error(cured, probe, samples=48) for probe in seen.probes]
        size = seen.probes[int(np.argmax(errors))].placement.source
        return Finding(cause, summary, size, f"up to {max(errors):.0f} grey levels on noise", cure)

    kernels = {"linear": "LINEAR", "cubic": "CUBIC", "Lanczos": "LANCZOS3", "nearest": "NN"}
    interp = f"pass interp_type=types.INTERP_{kernels.get(wanted.kernel.split()[0])}"
    interp += " to resize" + (
        ", with the correction that preproc-gen makes" if "75" in wanted.kernel else ""
    )
    if wanted.kernel == "area":
        interp = "resize with OpenCV, since DALI has no area filter"
    for way, when in ((found, ""), (seen.growing, " when it enlarges")):
        if way and way.kernel != wanted.kernel:
            summary = f"The filter is {way.kernel}{when}, and {name} uses {wanted.kernel}"
            yield finding("filter", replace(way, kernel=wanted.kernel), summary, interp)
            break
    else:
        # Under a crop the edges are out of sight, and both ways fit.
        if (
            found.antialias
            and wanted.antialias
            and not found.reweights
            and resampling.misfit(replace(found, reweights=True), seen.probes)
        ):
            yield finding(
                "filter",
                replace(found, reweights=True),
                f"The filter repeats the edge pixel, and {name} reweights the taps as Pillow does",
                "resize the image with a border of zeros, and divide by a resized image of ones",
            )
    if seen.shrinking and found.can_antialias and found.antialias != wanted.antialias:
        state = {True: "on", False: "off"}
        yield finding(
            "antialias",
            replace(found, antialias=wanted.antialias),
            f"Antialiasing is {state[found.antialias]}, "
            f"and {name} has it {state[wanted.antialias]}",
            f"pass antialias={wanted.antialias} to resize",
        )
    if found.subpixel:
        yield finding(
            "subpixel_scale",
            replace(found, subpixel=None),
            f"The model scales by the exact ratio, and {name} by the whole-number size",
            "pass subpixel_scale=False to resize",
        )


def border_findings(seen: Observation, expected: Spec, name: str) -> Iterator[Finding]:
    if seen.border is None or not expected.pads:
        return
    size = next(probe.placement.source for probe in seen.probes if not probe.placement.mask().all())
    pad = expected.pad
    if seen.border != pad.border:
        yield Finding(
            "border",
            f"The border is {seen.border}, and {name} uses {pad.border}",
            size,
            f"{seen.border} for {pad.border}",
            f'pad with slice and out_of_bounds_policy="{DALI_BORDERS[pad.border]}"',
        )
    elif seen.fill is not None:
        values, fill = values_of(expected.tensor), np.array(expected.fill)
        output = fill[list(values.order)] if pad.after_normalize else values.from_levels(fill)
        actual = seen.values.from_levels(seen.fill)
        # A right fill may be written before or after a wrong normalisation.
        right_after = np.abs((actual - output) / seen.values.gain).max() <= TOLERANCE
        right_before = not pad.after_normalize and np.abs(seen.fill - fill).max() <= TOLERANCE
        if not right_after and not right_before:
            shown = actual if pad.after_normalize else seen.fill.round(1)
            unit = "after normalising" if pad.after_normalize else "in grey levels"
            yield Finding(
                "fill",
                f"The padding's colour is not that of {name}",
                size,
                f"{numbers(shown)} for {numbers(fill)}, {unit}",
                f"pass fill_values={numbers(output)} to crop_mirror_normalize, which fills after "
                "normalising" + ("" if pad.after_normalize else f", or {numbers(fill)} to crop"),
            )


def value_findings(seen: Observation, expected: Spec, name: str) -> Iterator[Finding]:
    if not seen.placements and seen.unexplained:
        return
    found, wanted, size = seen.values, values_of(expected.tensor), seen.placements[0].source
    if found.order != wanted.order:
        yield Finding(
            "channel_order",
            f"The channels are {order_name(found)}, and {name} has {order_name(wanted)}",
            size,
            f"red comes out in channel {found.order.index(0)} for {wanted.order.index(0)}",
            f"pass output_type=types.{order_name(wanted)} to the decoder",
        )
    actual, target = (
        np.array([each.bias, each.bias + 255 * each.gain]) for each in (found, wanted)
    )
    # Channels may be swapped before or after a right normalisation.
    by_colour = [found.order.index(colour) for colour in wanted.order]
    if (
        min(np.abs((ends - target) / wanted.gain).max() for ends in (actual, actual[:, by_colour]))
        > TOLERANCE
    ):
        yield Finding(
            "normalization",
            f"The scale, mean or std is not that of {name}",
            size,
            f"black to white is {' to '.join(map(numbers, actual))}, "
            f"for {' to '.join(map(numbers, target))}",
            f"pass mean={numbers(-wanted.bias / wanted.gain)} and std={numbers(1 / wanted.gain)} "
            "to crop_mirror_normalize",
        )


def exif_findings(seen: Observation, expected: Spec, name: str) -> Iterator[Finding]:
    upright = expected.decode.exif_orientation
    wrong = [orientation for orientation, applied in seen.exif.items() if applied != upright]
    if wrong:
        verbs = ("ignores", "applies")
        yield Finding(
            "exif",
            f"The model {verbs[not upright]} EXIF orientation, and {name} {verbs[upright]} it",
            EXIF_SIZE,
            f"a JPEG with orientation {wrong[0]} comes out {'as stored' if upright else 'turned'}",
            f"decode with fn.experimental.decoders.image and adjust_orientation={upright}",
            exif_probe(wrong[0]),
        )
