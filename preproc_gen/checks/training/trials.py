"""This module runs a transform on test images, and measures how far a spec is from the results."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from preproc_gen.checks.audit.subject import Size
from preproc_gen.checks.training.transform import Transform, TransformFailed
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.spec.model import Spec

# The tolerance is in grey levels. PyTorch's filters differ this much from those they imitate.
TOLERANCE = 1.02


@dataclass(frozen=True)
class Trial:
    """Holds one image and the transform's output for it."""

    image: np.ndarray
    output: np.ndarray
    # What the image shows, for messages.
    description: str = "noise"

    @property
    def size(self) -> Size:
        """Return the image's height and width."""
        return self.image.shape[0], self.image.shape[1]

    def errors(self, spec: Spec) -> np.ndarray:
        """Return the spec's errors in grey levels, or one infinite error if the shapes differ."""
        expected = preprocess(spec, self.image).pixels
        if expected.shape != self.output.shape:
            return np.array([np.inf])
        return np.abs(to_levels(expected, spec.tensor) - to_levels(self.output, spec.tensor))


def noise_trials(
    transform: Transform, layout: str, sizes: Sequence[Size], seed: int = 0
) -> Iterator[Trial]:
    """Yield a trial on noise for each size that the transform accepts."""
    for size in sizes:
        image = np.random.default_rng([seed, *size]).integers(0, 256, (*size, 3), np.uint8)
        with suppress(TransformFailed):
            yield Trial(image, transform.tensor(image, layout))


def total_error(spec: Spec, trials: Sequence[Trial]) -> float:
    """Return the sum of the spec's mean errors. A wrong shape counts as 255."""
    return sum(min(float(trial.errors(spec).mean()), 255) for trial in trials)


def best_fit(specs: Iterable[Spec], trials: Sequence[Trial]) -> Spec:
    """Return the spec with the least error. If several are about equal, return the first."""
    return min(specs, key=lambda spec: round(total_error(spec, trials), 2))


def random_sizes(seed: int, spec: Spec, count: int) -> list[Size]:
    """Return sizes from tiny to large, and up to twelve times as long as they are wide."""
    generator, sizes = random.Random(seed), []
    # Covering the target with a very thin image would make it huge.
    may_grow_huge = spec.resize.mode == "not_smaller" and not spec.resize.max_size
    largest_ratio = 4 if may_grow_huge else 12
    for _ in range(count):
        long_side = round(2 ** generator.uniform(5, 11))
        short_side = max(round(long_side / largest_ratio ** generator.random()), 8)
        sizes.append(
            (short_side, long_side) if generator.random() < 0.5 else (long_side, short_side)
        )
    return sizes


def measure_fill(levels_for: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
    """Return the RGB colour with which a function pads, or None if there is no single one.

    `levels_for` returns its output for an image, in grey levels with the channels last. Padding is
    whatever stays the same between a dark and a light image.
    """
    for shape in ((60, 200, 3), (200, 60, 3)):
        with suppress(TransformFailed):
            dark, light = (levels_for(np.full(shape, level, np.uint8)) for level in (30, 220))
            if dark.shape != light.shape:
                continue
            padding = dark[(dark == light).all(axis=2)]
            if len(padding):
                fill = np.median(padding, axis=0)
                # A few pixels at the image's edge may be clipped to the same value in both.
                is_uniform = np.quantile(np.abs(padding - fill), 0.9) <= TOLERANCE
                return fill if is_uniform else None
    return None
