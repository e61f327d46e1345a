"""Sending the probes, and gathering what they show."""

import io
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
from PIL import Image, ImageOps

from preproc_gen.checks.audit import placement, resampling, size_rules
from preproc_gen.checks.audit.resampling import Probe, Resampling
from preproc_gen.checks.audit.subject import Size, Subject
from preproc_gen.checks.audit.values import TOLERANCE, Values, measure_values
from preproc_gen.reference.geometry import Placement, exact_size
from preproc_gen.reference.pixels import add_border
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Border

# Familiar sizes first, since findings quote the first size that shows them.
_FIRST_SIZES = ((427, 640), (721, 1280), (1500, 829), (823, 1500))
_MOST_EXTRA_SIZES = 6
EXIF_SIZE = (240, 320)
_EXIF_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Unexplained:
    what: str
    image: np.ndarray


@dataclass
class Observation:
    """A field stays None where the probes cannot show it."""

    subject: Subject
    values: Values
    # Whether its filter is a nearest neighbour.
    copies: bool = False
    placements: list[Placement] = field(default_factory=list)
    # Every rule that agrees with all of `placements`.
    rules: list[Spec] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    shrinking: Resampling | None = None
    growing: Resampling | None = None
    border: str | None = None
    # In grey levels, RGB.
    fill: np.ndarray | None = None
    # Whether each orientation that was tried is applied.
    exif: dict[int, bool] = field(default_factory=dict)
    unexplained: list[Unexplained] = field(default_factory=list)


def observe(subject: Subject) -> Observation:
    values, counterexample = measure_values(subject, subject.fixed_size or _FIRST_SIZES[0])
    seen = Observation(subject, values)
    if counterexample is not None:
        what = "The output is not a scaled and shifted copy of each colour channel"
        seen.unexplained.append(Unexplained(what, counterexample))
    elif _observe_geometry(seen):
        _observe_pixels(seen)
        if not subject.raw:
            _observe_exif(seen)
    return seen


def _measure(seen: Observation, size: Size) -> Placement | None:
    known = next((each for each in seen.placements if each.source == size), None)
    found = known or placement.measure_placement(seen.subject, seen.values, size)
    if found is None:
        what = "The output is not an upright, resized copy of the image"
        seen.unexplained.append(Unexplained(what, placement.ramp(size, 1)))
    elif not known:
        found = placement.sharpened(seen.subject, seen.values, found) if seen.copies else found
        seen.placements.append(found)
    return found


def _observe_geometry(seen: Observation) -> bool:
    fixed = seen.subject.fixed_size
    seen.copies = placement.copies_pixels(seen.subject, seen.values, fixed or _FIRST_SIZES[2])
    if not all(_measure(seen, size) for size in ([fixed] if fixed else _FIRST_SIZES)):
        return False
    # Small enough to grow, but not so much that the ramp's steps blur its length.
    small = max(max(seen.placements[-1].resized) * 2 // 5, 33)
    if not fixed and not _measure(seen, (small * 2 // 3 | 1, small | 1)):
        return False
    seen.rules = size_rules.fitting_rules(seen.placements)
    if seen.rules and not fixed:
        sizes = size_rules.telling_sizes(seen.rules[0])
        for _ in range(_MOST_EXTRA_SIZES):
            if not seen.rules or not (size := size_rules.most_telling(seen.rules, sizes)):
                break
            if not _measure(seen, size):
                return False
            seen.rules = size_rules.agreeing(seen.rules, seen.placements[-1:])
    return True


def _noise_sizes(seen: Observation) -> list[Size]:
    """A wide and a tall image that shrink and one that grows, each to a fractional size."""
    if seen.subject.fixed_size:
        return [seen.subject.fixed_size]
    long = max(max(each.resized) for each in seen.placements)
    large, small = round(min(long * 2.134, max(1400, long * 1.3))), max(round(long * 0.37), 48)
    sizes = []
    for side, is_tall in ((large, False), (large, True), (small, False)):
        options = [(side * 9 // 16 + extra, side)[:: -1 if is_tall else 1] for extra in range(12)]

        def off_a_third(size: tuple[int, ...]) -> float:
            exact = exact_size(seen.rules[0].resize, *size) if seen.rules else (0, 0)
            return abs(sum(exact) % 1 - 0.35)

        height, width = min(options, key=off_a_third)
        sizes.append((height, width))
    return sizes


def _observe_pixels(seen: Observation) -> None:
    chance = np.random.default_rng(0)
    for size in _noise_sizes(seen):
        if not (where := _measure(seen, size)):
            return
        seen.rules = size_rules.agreeing(seen.rules, [where])
        # Mid-range noise, so that no filter's overshoot is clipped between its passes.
        image = chance.integers(48, 208, (*size, 3), np.uint8)
        levels = seen.values.to_levels(seen.subject.show(image))
        if levels.shape[:2] != where.canvas:
            seen.unexplained.append(Unexplained("The output's size depends on the content", image))
            return
        exact = exact_size(seen.rules[0].resize, *size) if seen.rules else where.resized
        seen.probes.append(Probe(image, levels, where, exact))

    unchanged = [
        probe for probe in seen.probes if probe.placement.source == probe.placement.resized
    ]
    resized = [probe for probe in seen.probes if probe.placement.source != probe.placement.resized]
    if shrunk := [probe for probe in resized if probe.shrinks]:
        seen.shrinking = _identify(seen, shrunk, None)
    if (grown := [probe for probe in resized if not probe.shrinks]) and not seen.unexplained:
        seen.growing = _identify(seen, grown, seen.shrinking)
    if unchanged and not seen.unexplained:
        _identify(seen, unchanged, resampling.SPEC_FILTERS["opencv_linear"])
    _observe_border(seen)


def _identify(
    seen: Observation, probes: list[Probe], likely: Resampling | None
) -> Resampling | None:
    way, misfit = resampling.identify(probes, likely)
    if misfit is None:
        return way
    what = f"No known filter gives this content; the closest is {resampling.error(way, misfit):.0f}"
    seen.unexplained.append(Unexplained(f"{what} grey levels off", misfit.image))
    return None


def _observe_border(seen: Observation) -> None:
    padded = [probe for probe in seen.probes if not probe.placement.mask().all()]
    if not padded:
        return
    fill = padded[0].levels[~padded[0].placement.mask()][0]

    def fits(border: str, probe: Probe) -> bool:
        content = np.ascontiguousarray(probe.levels[probe.placement.content])
        rebuilt = add_border(content, probe.placement, border, tuple(fill.tolist()))
        return bool(np.abs(rebuilt - probe.levels).max() <= TOLERANCE)

    for border in get_args(Border):
        if all(fits(border, probe) for probe in padded):
            seen.border, seen.fill = border, fill if border == "constant" else None
            return
    what = "The padding is neither one colour nor a known border mode"
    seen.unexplained.append(Unexplained(what, padded[0].image))


def exif_probe(orientation: int) -> bytes:
    image = placement.ramp(EXIF_SIZE, 1)
    image[..., 2] = placement.ramp(EXIF_SIZE, 0)[..., 0]
    exif, jpeg = Image.Exif(), io.BytesIO()
    exif[_EXIF_ORIENTATION] = orientation
    Image.fromarray(image).save(jpeg, "JPEG", quality=95, subsampling=0, exif=exif)
    return jpeg.getvalue()


def _observe_exif(seen: Observation) -> None:
    """Compare each tagged JPEG with the model's own output for the same pixels in a PNG."""
    subject = seen.subject

    def same(first: np.ndarray, second: np.ndarray) -> bool:
        return first.shape == second.shape and bool(
            np.abs((first - second) / seen.values.gain).mean() < 2
        )

    stored = np.asarray(Image.open(io.BytesIO(exif_probe(1))))
    as_stored = subject.show(stored)
    for orientation in (6, 3, 8, 2):
        data = exif_probe(orientation)
        output = subject.show_file(data)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
        if same(output, as_stored):
            seen.exif[orientation] = False
        elif same(output, subject.show(upright)):
            seen.exif[orientation] = True
        else:
            what = f"A JPEG with EXIF orientation {orientation} is neither upright nor as stored"
            seen.unexplained.append(Unexplained(what, upright))
            return
