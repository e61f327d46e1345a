"""This module finds the spec that best fits a transform. `recovery.py` then checks it.

A framing is a spec's geometry alone: its resize, its crop and its padding.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, get_args

import numpy as np

from preproc_gen.checks.audit import description, size_rules
from preproc_gen.checks.audit.diagnosis import diagnose_against_presets
from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.placement import measure_placement
from preproc_gen.checks.training.transform import Transform
from preproc_gen.checks.training.trials import (
    TOLERANCE,
    Trial,
    best_fit,
    measure_fill,
    noise_trials,
    random_sizes,
)
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.geometry import place
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.flags import differences
from preproc_gen.resolve.loading import spec_from
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Border, Filter

# Each of these sizes needs an odd amount of padding to become square. Some transforms drop that
# odd pixel, and the small sizes show how they then resize an image that is not quite square.
_UNEVEN_SIZES = ((22, 47), (133, 82), (8, 13))
_SQUARE_PADDINGS = (
    {"sides": "two-sided", "odd_pixel": "end"},
    {"sides": "two-sided", "odd_pixel": "start"},
    {"sides": "two-sided", "odd_pixel": "drop"},
    {"sides": "one-sided"},
)


def fit(transform: Transform, observation: Observation, preferred: Spec) -> Spec:
    """Return the best spec for a transform. If several fit, the nearest to `preferred` wins."""
    trials = list(noise_trials(transform, _layout(observation), _UNEVEN_SIZES))

    def fits(spec: Spec) -> bool:
        return all(trial.errors(spec).max() <= TOLERANCE for trial in trials)

    spec = _fit_resize_then_pad(transform, observation, preferred)
    if spec and fits(spec):
        return spec
    square_spec = _fit_pad_then_resize(transform, observation, preferred, trials)
    if square_spec and trials and fits(square_spec):
        return square_spec
    spec = spec or _nearest_usual_spec(transform, observation)
    return best_fit([spec, square_spec], trials) if square_spec else spec


def measure_transform_fill(transform: Transform, observation: Observation) -> np.ndarray | None:
    """Return the RGB colour, in grey levels, with which the transform pads, if there is one."""
    return measure_fill(
        lambda image: observation.normalization.to_levels(transform.tensor(image, "hwc"))
    )


def _fit_resize_then_pad(
    transform: Transform, observation: Observation, preferred: Spec
) -> Spec | None:
    """Return the best of the specs that agree with the placements that the probes measured."""
    layout, tensor = _layout(observation), _tensor_in_preferred_units(observation, preferred)
    rules = [*observation.rules, *size_rules.rules_with_multiples(observation.placements)]
    specs = _valid_specs(
        rule.model_dump(include={"resize", "crop"})
        | {"pad": description.pad_settings(observation, rule), "tensor": tensor}
        for rule in rules
    )
    if not specs:
        return None
    specs.sort(key=lambda spec: len(differences(preferred, spec)))

    # One size shrinks, one grows, and one is tall enough to change the order of Pillow's passes.
    side = min(max(specs[0].resize.height, specs[0].resize.width), 700)
    sizes = [
        (side * 5 // 4 + 3, side * 7 // 4),
        (side * 2 // 7 + 9, side // 3 + 14),
        (side * 7 // 2 + 1, side * 9 // 8),
    ]
    trials = list(noise_trials(transform, layout, sizes))
    best_filter = best_fit(_with_each_filter(specs[0], preferred), trials).resize.filter
    specs = [spec.changed("resize", filter=best_filter) for spec in specs]

    # The remaining specs differ only in rounding. Try the sizes at which they disagree.
    untried = [*size_rules.distinguishing_sizes(specs[0]), *random_sizes(0, specs[0], 60)]
    while size := size_rules.most_distinguishing_size(specs, untried):
        untried = [untried_size for untried_size in untried if untried_size != size]
        for trial in noise_trials(transform, layout, [size]):
            by_placement = {place(spec, *size): spec for spec in specs}
            errors = {
                placement: trial.errors(spec).mean() for placement, spec in by_placement.items()
            }
            best_placement = min(errors, key=errors.__getitem__)
            specs = [spec for spec in specs if place(spec, *size) == best_placement]
    return spec_from(_settings_of(specs[0]))


def _fit_pad_then_resize(
    transform: Transform, observation: Observation, preferred: Spec, uneven_trials: Sequence[Trial]
) -> Spec | None:
    """Return the best spec with `pad.to_square`.

    A square image is not padded, so it shows the resize, the crop and the filter alone. Images of
    other shapes then show the padding.
    """
    framings = list(_square_framings(observation))
    tensor = _tensor_in_preferred_units(observation, preferred)
    specs = _valid_specs(framing | {"tensor": tensor} for framing in framings)
    if not specs:
        return None
    side = min(specs[0].resize.height, 700)
    square_sizes = [(side * 4 // 3 + 2,) * 2, (side // 3 + 7,) * 2]
    trials = list(noise_trials(transform, _layout(observation), square_sizes))
    # With any filter, the right framing fits noise far better than one that is a pixel off.
    best_framing = best_fit(specs, trials)
    spec = best_fit(_with_each_filter(best_framing, preferred), trials)

    fill = measure_transform_fill(transform, observation)
    if fill is None:
        fillings = [{"border": border} for border in get_args(Border) if border != "constant"]
    else:
        fillings = [{"fill": fill.round().clip(0, 255).tolist()}]
    spec = best_fit(_with_each_square_padding(spec, fillings), uneven_trials)
    if not spec.crop:
        return spec
    roundings = ("half_even", "floor", "half_up")
    all_trials = [*trials, *uneven_trials]
    return best_fit((spec.changed("crop", rounding=name) for name in roundings), all_trials)


def _with_each_square_padding(spec: Spec, fillings: Sequence[Mapping[str, Any]]) -> list[Spec]:
    """Return the spec with each way to pad to a square, and each border or fill in `fillings`."""
    modes = [{"mode": "stretch"}]
    modes += [{"mode": "not_smaller", "rounding": rounding} for rounding in ("floor", "half_even")]
    settings = _settings_of(spec)
    candidates = []
    for mode, padding, filling in product(modes, _SQUARE_PADDINGS, fillings):
        # The resize mode only matters if a dropped odd pixel leaves the image not quite square.
        if mode["mode"] == "stretch" or padding.get("odd_pixel") == "drop":
            pad: dict[str, Any] = {"to_square": True, **padding, **filling}
            candidates.append(settings | {"resize": settings["resize"] | mode, "pad": pad})
    return _valid_specs(candidates)


def _square_framings(observation: Observation) -> Iterator[dict[str, Any]]:
    """Yield the stretches, each with any crop, that may explain what happens to a square image."""
    placement = measure_placement(observation.subject, observation.normalization, (401, 401))
    if placement is None:
        return
    canvas = {"height": placement.canvas_height, "width": placement.canvas_width}
    yield {"resize": canvas | {"mode": "stretch"}}
    if placement.resized == placement.canvas:
        return
    # Under a nearest-neighbour filter, the measured size may be a pixel or two off.
    for change, rounding in product((0, -1, 1, -2, 2), ("floor", "half_up")):
        height, width = placement.resized_height + change, placement.resized_width + change
        resize = {"mode": "stretch", "height": height, "width": width}
        yield {"resize": resize, "crop": canvas | {"rounding": rounding}}


def _nearest_usual_spec(transform: Transform, observation: Observation) -> Spec:
    """Return the best of the usual framings at the transform's size, when no rule fits."""
    pictures = [scene(200, 420, 1), scene(420, 200, 2)]
    trials = [Trial(image, transform.tensor(image, _layout(observation))) for image in pictures]
    height, width, _ = transform.tensor(pictures[0], "hwc").shape
    size = {"height": height, "width": width}
    closest_preset, _ = next(iter(diagnose_against_presets(observation).values()))
    framings: list[dict[str, Any]] = [
        {"resize": size | {"mode": "stretch"}},
        {"resize": size | {"mode": "not_smaller"}, "crop": size},
        closest_preset.model_dump(include={"resize", "crop", "pad"}),
    ]
    fill = measure_transform_fill(transform, observation)
    if fill is not None:
        levels = fill.round().clip(0, 255).tolist()
        for sides in ("two-sided", "one-sided"):
            framings.append({"resize": size, "pad": {"fill": levels, "sides": sides}})
    tensor = description.tensor_settings(observation)
    filters = ("opencv_linear", "pillow_bilinear", "pillow_bicubic")
    specs = _valid_specs(
        framing | {"resize": framing["resize"] | {"filter": name}, "tensor": tensor}
        for framing, name in product(framings, filters)
    )
    return best_fit(specs, trials) if specs else closest_preset


def _with_each_filter(spec: Spec, preferred: Spec) -> list[Spec]:
    """Return the spec with each filter that it allows, starting with the filter of `preferred`."""
    names = sorted(get_args(Filter), key=lambda name: name != preferred.resize.filter)
    return _valid_specs(_settings_of(spec.changed("resize", filter=name)) for name in names)


def _tensor_in_preferred_units(observation: Observation, preferred: Spec) -> dict[str, Any]:
    """Return the measured `tensor` section, with the preferred divisor if the scale is the same.

    One scale can be written in two ways, such as a divisor of 255 and a std of 1, or the reverse.
    """
    tensor: dict[str, Any] = description.tensor_settings(observation)
    preferred_scale = np.multiply(preferred.tensor.std, preferred.tensor.divide_by)
    has_same_scale = np.allclose(preferred_scale, 1 / np.abs(observation.normalization.gain))
    if has_same_scale and preferred.tensor.divide_by != tensor["divide_by"]:
        factor = tensor["divide_by"] / preferred.tensor.divide_by
        tensor["mean"] = np.multiply(tensor["mean"], factor).round(6).tolist()
        tensor |= {"divide_by": preferred.tensor.divide_by, "std": preferred.tensor.std}
    return tensor


def _valid_specs(candidates: Iterable[dict[str, Any]]) -> list[Spec]:
    """Resolve each candidate's settings, and leave out those that contradict themselves."""
    specs = []
    for settings in candidates:
        with suppress(InputError):
            specs.append(spec_from(settings))
    return specs


def _settings_of(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(include={"resize", "crop", "pad", "tensor"})


def _layout(observation: Observation) -> str:
    return str(observation.subject.layout)
