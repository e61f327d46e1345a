"""This module sends probe images to a model, and collects what they show about it.

The probes come in four rounds, and each builds on the one before. Flat colours give the
normalisation. Colour ramps give the placement, which is the image's size and offset on the canvas.
Noise gives the filter and the border. Tagged JPEGs show whether EXIF orientation is applied.
"""

import io
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
from PIL import Image, ImageOps

from preproc_gen.checks.audit import resampling, size_rules
from preproc_gen.checks.audit.placement import (
    is_nearest_neighbour,
    measure_placement,
    ramp,
    refine_for_nearest,
)
from preproc_gen.checks.audit.resampling import Probe, Resampling
from preproc_gen.checks.audit.subject import Size, Subject
from preproc_gen.checks.audit.values import TOLERANCE, Normalization, measure_normalization
from preproc_gen.reference.geometry import Placement, exact_size
from preproc_gen.reference.pixels import add_border
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Border

# Familiar sizes come first, because a finding quotes the first size that shows it.
_FIRST_SIZES = ((427, 640), (721, 1280), (1500, 829), (823, 1500))
# At most this many further sizes are probed, to choose among the rules that fit the first ones.
_MAX_EXTRA_SIZES = 6
# The noise probes have sizes whose exact resized length has about this fractional part. Sub-pixel
# scaling shows best far from a whole number, and all roundings agree if it is not near a half.
_IDEAL_FRACTION = 0.35
EXIF_SIZE = (240, 320)
_EXIF_ORIENTATION_TAG = 0x0112
# These are a quarter turn, a half turn, three quarters of a turn, and a mirror image.
_EXIF_ORIENTATIONS = (6, 3, 8, 2)
# JPEG decoders differ from one another by less than this many grey levels on average.
_JPEG_TOLERANCE = 2


@dataclass(frozen=True)
class Unexplained:
    """Describes behaviour that fits no known operation, and holds the probe that shows it."""

    summary: str
    image: np.ndarray


@dataclass
class Observation:
    """Holds what the probes have shown. A field stays empty or None if they could not show it."""

    subject: Subject
    normalization: Normalization
    is_nearest_neighbour: bool = False
    # Where the image landed on the canvas, for each size that was probed.
    placements: list[Placement] = field(default_factory=list)
    # Every rule of resizing, cropping and padding that agrees with all of `placements`.
    rules: list[Spec] = field(default_factory=list)
    # The noise images, with their outputs.
    probes: list[Probe] = field(default_factory=list)
    # The resize filter that the model uses when an image shrinks, and when it grows.
    shrinking: Resampling | None = None
    growing: Resampling | None = None
    # The padding's mode, such as "constant" or "reflect".
    border: str | None = None
    # The colour of a constant border, in RGB grey levels.
    fill: np.ndarray | None = None
    # Whether the model applies each EXIF orientation that was tried.
    exif: dict[int, bool] = field(default_factory=dict)
    unexplained: list[Unexplained] = field(default_factory=list)


def observe(subject: Subject) -> Observation:
    """Probe a model, and stop early if a round shows behaviour that later rounds cannot handle."""
    normalization, counterexample = measure_normalization(
        subject, subject.fixed_size or _FIRST_SIZES[0]
    )
    observation = Observation(subject, normalization)
    if counterexample is not None:
        summary = "The output is not a scaled and shifted copy of each colour channel"
        observation.unexplained.append(Unexplained(summary, counterexample))
    elif _observe_geometry(observation):
        _observe_pixels(observation)
        if not subject.raw:
            _observe_exif(observation)
    return observation


def _placement_for(observation: Observation, size: Size) -> Placement | None:
    """Measure and record where an image of this size lands, or return None if that fails."""
    for placement in observation.placements:
        if placement.source == size:
            return placement
    subject, normalization = observation.subject, observation.normalization
    measured = measure_placement(subject, normalization, size)
    if measured is None:
        summary = "The output is not an upright, resized copy of the image"
        observation.unexplained.append(Unexplained(summary, ramp(size, axis=1)))
        return None
    if observation.is_nearest_neighbour:
        measured = refine_for_nearest(subject, normalization, measured)
    observation.placements.append(measured)
    return measured


def _observe_geometry(observation: Observation) -> bool:
    """Measure placements until they single out a rule. Return whether all could be measured."""
    subject = observation.subject
    fixed_size = subject.fixed_size
    observation.is_nearest_neighbour = is_nearest_neighbour(
        subject, observation.normalization, fixed_size or _FIRST_SIZES[2]
    )
    first_sizes = (fixed_size,) if fixed_size else _FIRST_SIZES
    if not all(_placement_for(observation, size) for size in first_sizes):
        return False
    if not fixed_size:
        # This image is small enough to be enlarged, but not so small that its ramp is coarse.
        resized_long_side = max(observation.placements[-1].resized)
        side = max(resized_long_side * 2 // 5, 33)
        small_size = (size_rules.odd(side * 2 // 3), size_rules.odd(side))
        if not _placement_for(observation, small_size):
            return False
    observation.rules = size_rules.fitting_rules(observation.placements)
    if fixed_size or not observation.rules:
        return True
    candidate_sizes = size_rules.distinguishing_sizes(observation.rules[0])
    for _ in range(_MAX_EXTRA_SIZES):
        size = size_rules.most_distinguishing_size(observation.rules, candidate_sizes)
        if size is None:
            break
        placement = _placement_for(observation, size)
        if placement is None:
            return False
        observation.rules = size_rules.rules_that_agree(observation.rules, [placement])
    return True


def _noise_sizes(observation: Observation) -> list[Size]:
    """Return a wide size and a tall size that the model shrinks, and one that it enlarges."""
    if observation.subject.fixed_size:
        return [observation.subject.fixed_size]
    target = max(max(placement.resized) for placement in observation.placements)
    # These uneven factors keep the scale away from whole ratios, at which many filters agree.
    large = round(min(target * 2.134, max(1400, target * 1.3)))
    small = max(round(target * 0.37), 48)

    def distance_from_ideal_fraction(size: Size) -> float:
        if not observation.rules:
            return 0
        # One side usually lands on a whole number, so the sum has the fraction of the other side.
        fraction = sum(exact_size(observation.rules[0].resize, *size)) % 1
        return abs(fraction - _IDEAL_FRACTION)

    sizes = []
    for long_side, is_tall in ((large, False), (large, True), (small, False)):
        short_sides = range(long_side * 9 // 16, long_side * 9 // 16 + 12)
        candidates = [
            (long_side, short) if is_tall else (short, long_side) for short in short_sides
        ]
        sizes.append(min(candidates, key=distance_from_ideal_fraction))
    return sizes


def _observe_pixels(observation: Observation) -> None:
    """Send images of noise, and identify the filter and the border from their outputs."""
    random = np.random.default_rng(0)
    for size in _noise_sizes(observation):
        placement = _placement_for(observation, size)
        if placement is None:
            return
        rules = size_rules.rules_that_agree(observation.rules, [placement])
        observation.rules = rules
        # The noise avoids black and white, so that no filter's overshoot is clipped.
        image = random.integers(48, 208, (*size, 3), np.uint8)
        levels = observation.normalization.to_levels(observation.subject.run(image))
        if levels.shape[:2] != placement.canvas:
            summary = "The output's size depends on the image's content"
            observation.unexplained.append(Unexplained(summary, image))
            return
        exact = exact_size(rules[0].resize, *size) if rules else placement.resized
        observation.probes.append(Probe(image, levels, placement, exact))

    unchanged = [probe for probe in observation.probes if not probe.is_resized]
    shrunk = [probe for probe in observation.probes if probe.shrinks]
    grown = [probe for probe in observation.probes if probe.is_resized and not probe.shrinks]
    if shrunk:
        observation.shrinking = _identify_filter(observation, shrunk, None)
    if grown and not observation.unexplained:
        observation.growing = _identify_filter(observation, grown, observation.shrinking)
    if unchanged and not observation.unexplained:
        # This only checks that an image that keeps its size also keeps its pixels.
        _identify_filter(observation, unchanged, resampling.SPEC_FILTERS["opencv_linear"])
    _observe_border(observation)


def _identify_filter(
    observation: Observation, probes: list[Probe], likely: Resampling | None
) -> Resampling | None:
    """Return the filter that reproduces these probes, or record that none does.

    `likely` is a filter to try before all the others.
    """
    closest = resampling.closest_filter(probes, likely)
    mismatch = resampling.first_mismatch(closest, probes)
    if mismatch is None:
        return closest
    error = resampling.max_error(closest, mismatch)
    summary = f"No known filter gives this content; the closest is {error:.0f} grey levels off"
    observation.unexplained.append(Unexplained(summary, mismatch.image))
    return None


def _observe_border(observation: Observation) -> None:
    """Find the border mode that rebuilds each padded output from its own content."""
    padded = [probe for probe in observation.probes if probe.is_padded]
    if not padded:
        return
    is_padding = ~padded[0].placement.mask()
    first_padding_pixel = padded[0].levels[is_padding][0]

    def fits(border: str, probe: Probe) -> bool:
        content = np.ascontiguousarray(probe.levels[probe.placement.content])
        rebuilt = add_border(content, probe.placement, border, tuple(first_padding_pixel.tolist()))
        return bool(np.abs(rebuilt - probe.levels).max() <= TOLERANCE)

    for border in get_args(Border):
        if all(fits(border, probe) for probe in padded):
            observation.border = border
            observation.fill = first_padding_pixel if border == "constant" else None
            return
    summary = "The padding is neither one colour nor a known border mode"
    observation.unexplained.append(Unexplained(summary, padded[0].image))


def exif_probe(orientation: int) -> bytes:
    """Return a JPEG with this EXIF orientation, which looks different after any turn or flip."""
    image = ramp(EXIF_SIZE, axis=1)
    image[..., 2] = ramp(EXIF_SIZE, axis=0)[..., 0]
    exif, jpeg = Image.Exif(), io.BytesIO()
    exif[_EXIF_ORIENTATION_TAG] = orientation
    Image.fromarray(image).save(jpeg, "JPEG", quality=95, subsampling=0, exif=exif)
    return jpeg.getvalue()


def _observe_exif(observation: Observation) -> None:
    """Compare the output for each tagged JPEG with the outputs for the same pixels in a PNG."""
    subject = observation.subject

    def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
        if first.shape != second.shape:
            return False
        return bool(
            np.abs((first - second) / observation.normalization.gain).mean() < _JPEG_TOLERANCE
        )

    unturned_output = subject.run(np.asarray(Image.open(io.BytesIO(exif_probe(orientation=1)))))
    for orientation in _EXIF_ORIENTATIONS:
        jpeg = exif_probe(orientation)
        output = subject.run_on_file(jpeg)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg))))
        if are_alike(output, unturned_output):
            observation.exif[orientation] = False
        elif are_alike(output, subject.run(upright)):
            observation.exif[orientation] = True
        else:
            summary = f"A JPEG with EXIF orientation {orientation} is neither upright nor as stored"
            observation.unexplained.append(Unexplained(summary, upright))
            return
