"""This module runs `eval --search`, which ranks preprocessing conventions by a model's scores."""

import random
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from preproc_gen.checks.evaluate import conventions
from preproc_gen.checks.evaluate.dataset import Dataset, Photo
from preproc_gen.checks.evaluate.readers import read_dataset
from preproc_gen.checks.evaluate.report import RankedConvention, Ranking
from preproc_gen.checks.evaluate.trials import TrialRunner
from preproc_gen.client.folders import find_images
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.flags import as_flags
from preproc_gen.resolve.settings import Layer

# A convention makes one choice for each of these aspects.
_ASPECTS = ("channels", "scaling", "padding", "filter")
# The number of normalisations that go on to the second round.
_FINALISTS = 2
# Resampling fewer photos than this says nothing, so all conventions then count as ties.
_MIN_PHOTOS_TO_DECIDE = 5
_UNLABELLED_NOTE = (
    "With no labels, this ranks by the model's confidence and its agreement with the mirrored "
    "photo. That is weaker evidence: a model can be confident, consistent and wrong."
)

# A choice for each of the aspects, in their order.
Convention = tuple[str, ...]


@dataclass(frozen=True)
class _Trial:
    """Holds one convention's settings and scores."""

    convention: Convention
    settings: conventions.Settings
    # The first score is on the photos themselves. The others are on bootstrap resamples of them.
    scores: np.ndarray


def search(
    layers: Sequence[Layer],
    model_flags: Sequence[str],
    images: Path | None,
    annotations: Path | None,
    max_photos: int,
    min_score: float | None,
    class_map: Mapping[str, str],
) -> Ranking:
    """Score a model under the usual conventions, and rank them.

    Args:
        layers: The user's settings, which name the model.
        model_flags: The same settings as flags, for the `generate` command in the report.
        images: The folder of the photos.
        annotations: Their labels, if they have any and are not in a folder for each class.
        max_photos: The size of the random sample to use from a larger set.
        min_score: The lowest best score that passes, from --min.
        class_map: The model's name for each class that has another name in the set.
    """
    runner = TrialRunner(layers, class_map)
    dataset = _read_photos(runner, images, annotations, max_photos)
    if min_score is not None:
        dataset.require_named_classes("--min")
    trials = _run_trials(runner, dataset)
    if not trials:
        raise InputError(
            "None of the usual conventions fits this model with these settings. Remove the --set "
            "and size flags that the model does not need."
        )
    leading_choices = [_leading_choices(trials, index) for index in range(len(_ASPECTS))]
    generate_command = f"preproc-gen generate {shlex.join(model_flags)}"
    ranking = []
    for trial in trials:
        low, high = np.percentile(trial.scores[1:], [2.5, 97.5]).tolist()
        has_only_leading_choices = all(
            choice in leaders
            for choice, leaders in zip(trial.convention, leading_choices, strict=True)
        )
        is_worse_than_best = _is_significant(trials[0].scores - trial.scores)
        ties = has_only_leading_choices and not is_worse_than_best
        ranking.append(
            RankedConvention(
                choices=dict(zip(_ASPECTS, trial.convention, strict=True)),
                score=float(trial.scores[0]),
                interval=(low, high),
                ties=ties or len(dataset.photos) < _MIN_PHOTOS_TO_DECIDE,
                command=f"{generate_command} {as_flags(trial.settings)}",
            )
        )
    if preset := runner.spec.preset:
        dataset.notes.append(
            f"The model's outputs look like those of {preset}. If that family's convention leads, "
            f"prefer --preset {preset}."
        )
    is_labelled = bool(dataset.names)
    measure = "consistency"
    if is_labelled:
        measure = "map" if runner.is_detector else "top1"
    return Ranking(measure, len(dataset.photos), is_labelled, ranking, dataset.notes, min_score)


def _read_photos(
    runner: TrialRunner, images: Path | None, annotations: Path | None, max_photos: int
) -> Dataset:
    """Return the photos to search on, with their labels if they have any."""
    files = find_images([images]) if images and not annotations else []
    # `images` may be a single photo, a folder of photos, or a folder with a subfolder per class.
    has_class_folders = any(file != images and file.parent != images for file in files)
    if files and (runner.is_detector or not has_class_folders):
        dataset = Dataset([Photo(file) for file in files], {}, [_UNLABELLED_NOTE])
    else:
        dataset = read_dataset(images, annotations, runner.classes, runner.is_detector)
    if (count := len(dataset.photos)) > max_photos:
        dataset.photos = random.Random(0).sample(dataset.photos, max_photos)
        dataset.notes.append(
            f"These are {max_photos} of the {count} photos. --sample sets how many."
        )
    return dataset


def _run_trials(runner: TrialRunner, dataset: Dataset) -> list[_Trial]:
    """Score the conventions in two rounds, and return them with the best first."""
    normalizations, filters = conventions.normalizations(runner.spec), conventions.filters()
    all_geometries = conventions.geometries(runner.spec, may_crop=not runner.is_detector)
    geometries = {name: keys for name, keys in all_geometries.items() if runner.spec_with(keys)}
    trials: dict[Convention, _Trial] = {}

    def try_combinations(*choices: Iterable) -> list[_Trial]:
        """Score each combination that is new, and return all trials so far, the best first."""
        pending = {}
        for normalization, geometry, filter_name in product(*choices):
            convention = (*normalization, geometry, filter_name)
            settings = normalizations[normalization] | geometries[geometry] | filters[filter_name]
            if convention not in trials and (spec := runner.spec_with(settings)):
                pending[convention] = settings, spec
        all_scores = runner.score([spec for _, spec in pending.values()], dataset)
        for (convention, (settings, _)), scores in zip(pending.items(), all_scores, strict=True):
            trials[convention] = _Trial(convention, settings, scores)
        return sorted(trials.values(), key=lambda trial: -trial.scores[0])

    # A wrong normalisation costs far more than a wrong geometry or filter, so it is found first.
    first_round = try_combinations(normalizations, list(geometries)[:1], list(filters)[:1])
    # A convention's first two choices, the channels and the scaling, are its normalisation.
    finalists = [trial.convention[:2] for trial in first_round[:_FINALISTS]]
    return try_combinations(finalists, geometries, filters)


def _is_significant(gaps: np.ndarray) -> bool:
    """Return whether the gap between two scores is positive in at least 97.5% of the resamples.

    Both scores come from the same resamples, so a photo that is hard for both does not matter.
    """
    return bool(np.percentile(gaps[1:], 2.5) > 1e-9)


def _leading_choices(trials: Sequence[_Trial], aspect: int) -> set[str]:
    """Return the choices for one aspect that are not significantly worse than the best trial's.

    Each choice is judged by the pairs of trials that differ only in this aspect.
    """
    best_choice = trials[0].convention[aspect]
    by_convention = {trial.convention: trial for trial in trials}
    gaps = defaultdict(list)
    for trial in trials:
        with_best_choice = (
            *trial.convention[:aspect],
            best_choice,
            *trial.convention[aspect + 1 :],
        )
        if partner := by_convention.get(with_best_choice):
            gaps[trial.convention[aspect]].append(partner.scores - trial.scores)
    worse = {choice for choice, rows in gaps.items() if _is_significant(np.mean(rows, axis=0))}
    return {trial.convention[aspect] for trial in trials} - worse
