"""The spec that a transform follows: found by probing, then proved on other images."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from preproc_gen.audit import description, size_rules
from preproc_gen.audit.diagnosis import against_presets
from preproc_gen.audit.observation import Observation, observe
from preproc_gen.audit.subject import NotAPreprocessor, Size, Subject, size_text
from preproc_gen.errors import InputError
from preproc_gen.reference.geometry import place
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.resolve.flags import as_flags, differences
from preproc_gen.resolve.loading import spec_from
from preproc_gen.scene import scene
from preproc_gen.spec.model import Filter, Spec
from preproc_gen.training.transform import Transform, TransformFailed

# In grey levels. PyTorch's kernels are this far from the libraries that they imitate.
_LEEWAY = 1.02
_REPEATS = 64


class Inexpressible(InputError):
    """No spec does what the transform does."""


@dataclass(frozen=True)
class Recovered:
    spec: Spec
    proved_on: int
    worst_error: float


@dataclass(frozen=True)
class _Trial:
    image: np.ndarray
    output: np.ndarray

    @property
    def size(self) -> Size:
        return self.image.shape[0], self.image.shape[1]

    def errors(self, spec: Spec) -> np.ndarray:
        """In grey levels. One huge value where the shapes differ."""
        expected = preprocess(spec, self.image).pixels
        if expected.shape != self.output.shape:
            return np.array([np.inf])
        return np.abs(to_levels(expected, spec.tensor) - to_levels(self.output, spec.tensor))


def _trials(
    transform: Transform, layout: str, sizes: Sequence[Size], seed: int
) -> Iterator[_Trial]:
    """On noise, leaving out a size that the transform cannot take."""
    for size in sizes:
        image = np.random.default_rng([seed, *size]).integers(0, 256, (*size, 3), np.uint8)
        with suppress(TransformFailed):
            yield _Trial(image, transform.tensor(image, layout))


def recover(transform: Transform, like: Spec | None = None) -> Recovered:
    """Of specs that fit equally, the one nearest to `like`."""
    like = like or Spec()
    if transform.tensor(scene(480, 640), "chw").shape[0] != 3:
        raise Inexpressible(
            f"{transform.name} gives one channel, and probing needs three. Write its spec with "
            "--color gray, and prove that with `verify --against`."
        )
    is_random = _is_random(transform)
    transform = _seeded(transform) if is_random else transform
    try:
        seen = observe(Subject(transform.name, lambda image: transform(np.asarray(image)), True))
    except NotAPreprocessor as error:
        raise Inexpressible(
            f"{transform.name} gives no copy of its image. Name the transform."
        ) from error
    layout = str(seen.subject.layout)
    spec = _fitted(transform, seen, like)

    differing, worst, proofs = [each.what for each in seen.unexplained], 0.0, 0
    for trial in _proofs(transform, layout, spec):
        errors, proofs = trial.errors(spec), proofs + 1
        if (worst := max(worst, float(errors.max()))) > _LEEWAY:
            shape = list(preprocess(spec, trial.image).pixels.shape)
            how = f"gives the shape {list(trial.output.shape)}, for {shape}"
            how = how if worst == np.inf else f"is up to {worst:.0f} grey levels off"
            differing.append(f"At {size_text(trial.size)}, the transform {how}")
            break
    else:
        if not is_random and proofs:
            return Recovered(spec, proofs, worst)

    if is_random:
        differing.insert(0, "It gives another result each time; name the one for evaluation")
    flags = as_flags({key: values[1] for key, values in differences(spec_from({}), spec).items()})
    raise Inexpressible(
        f"{transform.name} {'is random' if is_random else 'does what no spec expresses'}."
        + "".join(f"\n  {line}." for line in differing)
        + f"\nThe nearest spec is: {flags or 'the default letterbox'}"
    )


def _is_random(transform: Transform) -> bool:
    image = np.random.default_rng(1).integers(0, 256, (301, 403, 3), np.uint8)
    first = transform(image)
    return any(not np.array_equal(transform(image), first) for _ in range(_REPEATS))


def _seeded(transform: Transform) -> Transform:
    """The same draw every time, so that there is something to be nearest to."""

    def run(rgb: np.ndarray) -> np.ndarray:
        random.seed(0)
        np.random.seed(0)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(0)
        # Albumentations keeps a generator of its own.
        return replace(transform, function=deepcopy(transform.function))(rgb)

    return Transform(transform.name, run, "rgb")


def _fitted(transform: Transform, seen: Observation, like: Spec) -> Spec:
    layout = str(seen.subject.layout)
    rules = [*seen.rules, *size_rules.rules_with_multiples(seen.placements)]
    specs = list(_as_specs(seen, rules, like))
    if not specs:
        nearest = next(iter(against_presets(seen).values()))[0]
        with suppress(InputError):
            content = nearest.model_dump(include={"resize", "crop", "pad"})
            nearest = spec_from(content | {"tensor": description.tensor_of(seen)})
        return nearest
    specs.sort(key=lambda spec: len(differences(like, spec)))

    # Shrinking, growing, and tall enough for Pillow to change the order of its passes.
    long = min(max(specs[0].resize.height, specs[0].resize.width), 700)
    sizes = [(long * 5 // 4 + 3, long * 7 // 4), (long * 2 // 7 + 9, long // 3 + 14)]
    sizes.append((long * 7 // 2 + 1, long * 9 // 8))
    trials = list(_trials(transform, layout, sizes, 0))

    def misfit(name: str) -> tuple[float, bool]:
        with suppress(InputError):
            changed = _with_filter(specs[0], name)
            total = sum(min(float(each.errors(changed).mean()), 255) for each in trials)
            return round(total, 2), name != like.resize.filter
        return np.inf, True

    name = min(get_args(Filter), key=misfit)
    specs = [spec.changed("resize", filter=name) for spec in specs]
    pool = [*size_rules.telling_sizes(specs[0]), *_odd_sizes(random.Random(0), specs[0], 60)]
    while size := size_rules.most_telling(specs, pool):
        pool = [each for each in pool if each != size]
        for trial in _trials(transform, layout, [size], 0):
            by_place = {place(spec, *size): spec for spec in specs}
            best = min(by_place, key=lambda where: trial.errors(by_place[where]).mean())
            specs = [spec for spec in specs if place(spec, *size) == best]
    return _with_filter(specs[0], name)


def _with_filter(spec: Spec, name: str) -> Spec:
    content = spec.changed("resize", filter=name)
    return spec_from(content.model_dump(include={"resize", "crop", "pad", "tensor"}))


def _as_specs(seen: Observation, rules: Sequence[Spec], like: Spec) -> Iterator[Spec]:
    tensor: dict[str, Any] = description.tensor_of(seen)
    if like.tensor.divide_by != tensor["divide_by"] and np.allclose(
        np.multiply(like.tensor.std, like.tensor.divide_by), 1 / np.abs(seen.values.gain)
    ):
        # The same scale, in the units that it is already written in.
        factor = tensor["divide_by"] / like.tensor.divide_by
        tensor |= {"divide_by": like.tensor.divide_by, "std": like.tensor.std}
        tensor["mean"] = np.multiply(tensor["mean"], factor).round(6).tolist()
    for rule in rules:
        with suppress(InputError):
            shape = {
                "resize": rule.resize.model_dump(),
                "crop": rule.crop and rule.crop.model_dump(),
            }
            yield spec_from(shape | {"pad": description.pad_of(seen, rule), "tensor": tensor})


def _odd_sizes(chance: random.Random, spec: Spec, count: int) -> list[Size]:
    """From tiny to large, and up to twelve times as long as wide."""
    most = 12 if spec.resize.mode != "not_smaller" or spec.resize.max_size else 4
    sizes = []
    for _ in range(count):
        long = round(2 ** chance.uniform(5, 11))
        short = max(round(long / most ** chance.random()), 8)
        sizes.append((short, long) if chance.random() < 0.5 else (long, short))
    return sizes


def _proofs(transform: Transform, layout: str, spec: Spec) -> Iterator[_Trial]:
    """Sizes and content that the fitting has not seen."""
    height, width = min(spec.resize.height, 1000), min(spec.resize.width, 1000)
    ties = [(height // 8 * 4 + 9, 2 * width), (2 * height, width // 8 * 4 + 11)]
    sizes = [(height, width), *ties, (1200, 1600), *_odd_sizes(random.Random(1), spec, 14)]
    yield from _trials(transform, layout, sizes, 1)
    for seed, size in enumerate([(333, 500), (612, 459)], 7):
        # Dim, so that a stretch of the contrast shows.
        image = scene(*size, seed) // (seed - 6)
        yield _Trial(image, transform.tensor(image, layout))
