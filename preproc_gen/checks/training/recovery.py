"""The spec that a transform follows: found by probing, then checked on other images."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

import numpy as np

from preproc_gen.checks.audit import description, size_rules
from preproc_gen.checks.audit.diagnosis import against_presets
from preproc_gen.checks.audit.observation import Observation, observe
from preproc_gen.checks.audit.subject import NotAPreprocessor, Size, Subject, size_text
from preproc_gen.checks.training.pictures import half_transparent, telling_pictures
from preproc_gen.checks.training.transform import Transform, TransformFailed
from preproc_gen.protocol.errors import InputError
from preproc_gen.reference.geometry import place
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.flags import as_flags, differences
from preproc_gen.resolve.loading import spec_from
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Filter

# In grey levels. PyTorch's kernels are this far from the libraries that they imitate.
_LEEWAY = 1.02
_REPEATS = 64


class Inexpressible(InputError):
    """No spec does what the transform does."""


@dataclass(frozen=True)
class Recovered:
    spec: Spec
    checked_on: int
    worst_error: float
    # Whether it makes something else of a transparent image than its colours alone would give.
    minds_transparency: bool


@dataclass(frozen=True)
class _Trial:
    image: np.ndarray
    output: np.ndarray
    picture: str = "noise"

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
    is_gray = _is_gray(transform)
    probed = _in_colour(transform) if is_gray else transform
    try:
        seen = observe(Subject(probed.name, lambda image: probed(np.asarray(image)), True))
    except (NotAPreprocessor, TransformFailed) as error:
        reason = error if isinstance(error, TransformFailed) else "It gives no copy of its image"
        raise Inexpressible(
            f"{transform.name} cannot be probed. {reason}. Name the transform that only prepares "
            "an image."
        ) from error
    layout = str(seen.subject.layout)
    spec = _fitted(probed, seen, like)
    if is_gray:
        trials = list(_trials(transform, layout, [(97, 131)], 0))
        formulas = [spec.changed("decode", gray=each) for each in ("pillow", "opencv")]
        spec = min(formulas, key=lambda each: _misfit(each, trials))
    differing, worst, proofs = [each.what for each in seen.unexplained], 0.0, 0
    for trial in _proofs(transform, layout, spec):
        errors, proofs = trial.errors(spec), proofs + 1
        if (worst := max(worst, float(errors.max()))) > _LEEWAY:
            shape = list(preprocess(spec, trial.image).pixels.shape)
            how = f"gives the shape {list(trial.output.shape)}, for {shape}"
            how = how if worst == np.inf else f"is up to {worst:.0f} grey levels off"
            differing.append(f"At {size_text(trial.size)}, on {trial.picture}, the transform {how}")
            break
    else:
        if not is_random and proofs:
            return Recovered(spec, proofs, worst, _minds_transparency(transform, layout))

    if is_random:
        differing.insert(0, "It gives another result each time; name the one for evaluation")
    flags = as_flags({key: values[1] for key, values in differences(spec_from({}), spec).items()})
    raise Inexpressible(
        f"{transform.name} {'is random' if is_random else 'does what no spec expresses'}."
        + "".join(f"\n  {line}." for line in differing)
        + f"\nThe nearest spec is: {flags or 'the default letterbox'}"
    )


def _misfit(spec: Spec, trials: Sequence[_Trial]) -> float:
    return sum(min(float(each.errors(spec).mean()), 255) for each in trials)


def _is_gray(transform: Transform) -> bool:
    """Whether red, green and blue each move all three of its channels."""
    black, *others = (
        transform.tensor(np.full((64, 64, 3), colour, np.uint8), "chw").astype(float)
        for colour in (10, (250, 10, 10), (10, 250, 10), (10, 10, 250))
    )
    return all(
        each.shape == black.shape and (each != black).any(axis=(1, 2)).all() for each in others
    )


def _in_colour(transform: Transform) -> Transform:
    """What it would do without turning grey: each channel comes from a grey image of its own."""

    def run(rgb: np.ndarray) -> np.ndarray:
        outputs = [transform(rgb[..., [own] * 3]) for own in range(3)]
        axis = 0 if len(outputs[0]) == 3 else 2
        return np.stack([each.take(own, axis) for own, each in enumerate(outputs)], axis)

    return Transform(transform.name, run, "rgb")


def _minds_transparency(transform: Transform, layout: str) -> bool:
    rgba = half_transparent()
    given, plain = (
        transform.with_transparency(rgba, layout),
        transform.tensor(rgba[..., :3], layout),
    )
    return given is not None and not np.array_equal(given, plain)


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
        return _nearest(transform, seen)
    specs.sort(key=lambda spec: len(differences(like, spec)))

    # Shrinking, growing, and tall enough for Pillow to change the order of its passes.
    long = min(max(specs[0].resize.height, specs[0].resize.width), 700)
    sizes = [(long * 5 // 4 + 3, long * 7 // 4), (long * 2 // 7 + 9, long // 3 + 14)]
    sizes.append((long * 7 // 2 + 1, long * 9 // 8))
    trials = list(_trials(transform, layout, sizes, 0))

    def misfit(name: str) -> tuple[float, bool]:
        with suppress(InputError):
            return round(
                _misfit(_with_filter(specs[0], name), trials), 2
            ), name != like.resize.filter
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


def _nearest(transform: Transform, seen: Observation) -> Spec:
    """Where no rule fits the probes: the best of the usual framings, at the transform's size."""
    layout, tensor = str(seen.subject.layout), description.tensor_of(seen)
    pictures = [scene(200, 420, 1), scene(420, 200, 2)]
    trials = [_Trial(each, transform.tensor(each, layout)) for each in pictures]
    wide = seen.values.to_levels(transform.tensor(pictures[0], "hwc"))
    size = {"height": wide.shape[0], "width": wide.shape[1]}
    fill = wide[-1, -1].round().clip(0, 255).tolist()
    preset = next(iter(against_presets(seen).values()))[0]
    framings: list[dict[str, Any]] = [
        {"resize": size, "pad": {"fill": fill}},
        {"resize": size, "pad": {"fill": fill, "sides": "one-sided"}},
        {"resize": size | {"mode": "stretch"}},
        {"resize": size | {"mode": "not_smaller"}, "crop": size},
        preset.model_dump(include={"resize", "crop", "pad"}),
    ]
    specs = []
    for framing, name in product(framings, ("opencv_linear", "pillow_bilinear", "pillow_bicubic")):
        with suppress(InputError):
            specs.append(_with_filter(spec_from(framing | {"tensor": tensor}), name))
    return min(specs, key=lambda spec: _misfit(spec, trials), default=preset)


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
    for picture, image in telling_pictures():
        yield _Trial(image, transform.tensor(image, layout), picture)
