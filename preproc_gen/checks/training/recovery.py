"""This module recovers the spec that a transform follows, and checks it on other images."""

import random
import sys
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from preproc_gen.checks.audit.observation import Observation, observe
from preproc_gen.checks.audit.subject import NotAPreprocessor, Subject, size_text
from preproc_gen.checks.training import fitting
from preproc_gen.checks.training.pictures import fading_picture, revealing_pictures
from preproc_gen.checks.training.transform import Transform, TransformFailed
from preproc_gen.checks.training.trials import (
    TOLERANCE,
    Trial,
    best_fit,
    measure_fill,
    noise_trials,
    random_sizes,
)
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.reference.scene import scene
from preproc_gen.reference.transparency import flatten
from preproc_gen.resolve.flags import as_flags, differences
from preproc_gen.resolve.loading import spec_from
from preproc_gen.spec.model import Spec

# Enough calls to catch an augmentation that applies to one image in ten.
_CALLS_TO_DETECT_RANDOMNESS = 64


class Inexpressible(InputError):
    """No spec does what the transform does."""


@dataclass(frozen=True)
class Recovered:
    """Holds a spec that equals a transform, and the evidence for that."""

    spec: Spec
    # The number of images that the spec was checked on, and its worst error in grey levels.
    image_count: int
    worst_error: float
    # Whether the transform treats transparency in a way that no background expresses. The spec
    # then refuses transparent images.
    refuses_transparency: bool


def recover(transform: Transform, preferred: Spec | None = None) -> Recovered:
    """Probe a transform, fit a spec to it, and check that spec on images that the fit did not use.

    Args:
        transform: The function to recover.
        preferred: Of several specs that fit, the one nearest to this is returned.

    Raises:
        Inexpressible: The transform is random, or no spec gives its results.
    """
    if transform.tensor(scene(480, 640), "chw").shape[0] != 3:
        raise Inexpressible(
            f"{transform.name} gives one channel, and probing needs three. Write its spec with "
            "--color gray, and prove that with `verify --against`."
        )
    is_random = _is_random(transform)
    if is_random:
        # It will be refused, but the refusal can still name the nearest spec.
        transform = _with_fixed_seed(transform)
    converts_to_gray = _converts_to_gray(transform)
    colour_transform = _without_gray_conversion(transform) if converts_to_gray else transform
    observation = _observe(colour_transform)
    layout = str(observation.subject.layout)
    spec = fitting.fit(colour_transform, observation, preferred or Spec())
    if converts_to_gray:
        gray_specs = [spec.changed("decode", gray=library) for library in ("pillow", "opencv")]
        spec = best_fit(gray_specs, list(noise_trials(transform, layout, [(97, 131)])))

    errors, failure = _check_on_unseen_images(transform, layout, spec)
    if errors and not failure and not is_random:
        spec, refuses_transparency = _with_transparency_setting(transform, layout, spec)
        return Recovered(spec, len(errors), max(errors), refuses_transparency)

    # The probes assume that padding follows the resize, so for a transform that pads to a square
    # first, what they leave unexplained is no real reason.
    reasons = [] if spec.pad.to_square else [finding.summary for finding in observation.unexplained]
    if is_random:
        advice = "Name the transform that is used for evaluation"
        reasons.insert(0, f"It gives a different result on each call. {advice}")
    if failure:
        reasons.append(failure)
    verdict = "is random" if is_random else "does what no spec expresses"
    lines = [f"{transform.name} {verdict}.", *(f"  {reason}." for reason in reasons)]
    suggestion = _suggestion(spec, fitting.measure_transform_fill(colour_transform, observation))
    raise Inexpressible("\n".join([*lines, suggestion]))


def _observe(transform: Transform) -> Observation:
    """Probe a transform as `audit` probes a model."""
    try:
        return observe(
            Subject(transform.name, lambda image: transform(np.asarray(image)), raw=True)
        )
    except (NotAPreprocessor, TransformFailed) as error:
        reason = (
            error if isinstance(error, TransformFailed) else "Its output is not a copy of the image"
        )
        raise Inexpressible(
            f"{transform.name} cannot be probed. {reason}. Name the transform that only prepares "
            "an image."
        ) from error


def _check_on_unseen_images(
    transform: Transform, layout: str, spec: Spec
) -> tuple[list[float], str | None]:
    """Return the worst error on each image, and a description of the first failure, if any."""
    errors = []
    for trial in _unseen_trials(transform, layout, spec):
        error = float(trial.errors(spec).max())
        errors.append(error)
        if error <= TOLERANCE:
            continue
        problem = f"is up to {error:.0f} grey levels away from the nearest spec"
        if error == np.inf:
            shape = list(preprocess(spec, trial.image).pixels.shape)
            problem = f"gives the shape {list(trial.output.shape)}, but the nearest spec {shape}"
        return (
            errors,
            f"At {size_text(trial.size)}, on {trial.description}, the transform {problem}",
        )
    return errors, None


def _unseen_trials(transform: Transform, layout: str, spec: Spec) -> Iterator[Trial]:
    """Yield trials on sizes and pictures that the fitting has not used."""
    height, width = min(spec.resize.height, 1000), min(spec.resize.width, 1000)
    # Halving these sizes ends in .5, which tells the ways of rounding apart.
    halved_sizes = [(height // 8 * 4 + 9, 2 * width), (2 * height, width // 8 * 4 + 11)]
    sizes = [(height, width), *halved_sizes, (1200, 1600), *random_sizes(1, spec, 14)]
    yield from noise_trials(transform, layout, sizes, seed=1)
    for picture, image in revealing_pictures():
        yield Trial(image, transform.tensor(image, layout), picture)


def _suggestion(spec: Spec, fill: np.ndarray | None) -> str:
    """Return the flags of the nearest spec, with the fill that the transform was seen to use."""
    if spec.uses_fill:
        if fill is None:
            return "No spec is near it, because it does not pad with one fixed colour."
        fill_of_spec = measure_fill(
            lambda image: to_levels(preprocess(spec, image).pixels, spec.tensor)
        )
        if fill_of_spec is None or np.abs(fill_of_spec - fill).max() > 0.5:
            levels = tuple(fill.round().clip(0, 255).tolist())
            spec = spec.changed("pad", fill=levels, after_normalize=False)
    changes = {key: new for key, (_, new) in differences(spec_from({}), spec).items()}
    return f"The nearest spec is: {as_flags(changes) or '--preset ultralytics'}"


def _with_transparency_setting(transform: Transform, layout: str, spec: Spec) -> tuple[Spec, bool]:
    """Return the spec with `decode.alpha` set, and whether it refuses transparent images.

    If the transform puts such images on a background colour, the spec does the same. If it treats
    them in any other way than by dropping the alpha channel, the spec refuses them.
    """
    rgba = fading_picture()
    output = transform.output_for_rgba(rgba, layout)
    if output is None or np.array_equal(output, transform.tensor(rgba[..., :3], layout)):
        return spec, False
    # The output for a fully transparent image shows the background colour.
    blank = transform.output_for_rgba(np.zeros((64, 64, 4), np.uint8), layout)
    if blank is not None:
        levels = to_levels(blank, spec.tensor)
        centre = levels[levels.shape[0] // 2, levels.shape[1] // 2]
        red, green, blue = centre.round().clip(0, 255).astype(int).tolist()
        background = (red, green, blue)
        if Trial(flatten(rgba, background), output).errors(spec).max() <= TOLERANCE:
            return spec.changed("decode", alpha=background), False
    return spec.changed("decode", alpha="refuse"), True


def _is_random(transform: Transform) -> bool:
    image = np.random.default_rng(1).integers(0, 256, (301, 403, 3), np.uint8)
    first = transform(image)
    calls = range(_CALLS_TO_DETECT_RANDOMNESS)
    return any(not np.array_equal(transform(image), first) for _ in calls)


def _with_fixed_seed(transform: Transform) -> Transform:
    """Return a version of a random transform that makes the same choices on every call."""

    def run(rgb: np.ndarray) -> np.ndarray:
        random.seed(0)
        np.random.seed(0)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(0)
        # Albumentations keeps a generator of its own, which a copy resets.
        return replace(transform, function=deepcopy(transform.function))(rgb)

    return Transform(transform.name, run, "rgb")


def _converts_to_gray(transform: Transform) -> bool:
    """Return whether red, green and blue each change all three of the output's channels."""
    black, *primaries = (
        transform.tensor(np.full((64, 64, 3), colour, np.uint8), "chw").astype(float)
        for colour in (10, (250, 10, 10), (10, 250, 10), (10, 10, 250))
    )
    return all(
        output.shape == black.shape and (output != black).any(axis=(1, 2)).all()
        for output in primaries
    )


def _without_gray_conversion(transform: Transform) -> Transform:
    """Return what a transform would do in colour, by giving it each channel as a grey image."""

    def run(rgb: np.ndarray) -> np.ndarray:
        outputs = [transform(rgb[..., [channel] * 3]) for channel in range(3)]
        channel_axis = 0 if len(outputs[0]) == 3 else 2
        planes = [output.take(channel, channel_axis) for channel, output in enumerate(outputs)]
        return np.stack(planes, channel_axis)

    return Transform(transform.name, run, "rgb")
