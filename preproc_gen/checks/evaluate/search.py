"""Ranking the usual conventions by how well a model does under each, in this process."""

import random
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from preproc_gen.checks.agreement.boxes import box_overlaps
from preproc_gen.checks.evaluate import conventions
from preproc_gen.checks.evaluate.coco_format import SCORE_THRESHOLD
from preproc_gen.checks.evaluate.dataset import Dataset, Photo
from preproc_gen.checks.evaluate.readers import read_dataset
from preproc_gen.checks.evaluate.report import Ranked, Ranking
from preproc_gen.checks.evaluate.resampling import resamples
from preproc_gen.checks.evaluate.run import model_classes
from preproc_gen.checks.evaluate.scoring import BoxScorer, ClassScorer
from preproc_gen.client import Classification, Detections, Geometry
from preproc_gen.client.client import run_job
from preproc_gen.client.connection import RequestFailed
from preproc_gen.client.folders import find_images
from preproc_gen.client.job import Job
from preproc_gen.client.uploads import Uploader
from preproc_gen.models.result_kinds.registry import kind_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import ImageError, InputError
from preproc_gen.resolve.flags import as_flags
from preproc_gen.resolve.resolution import resolve, settled_for
from preproc_gen.resolve.settings import Layer
from preproc_gen.runtime.refusals import Refused
from preproc_gen.serving.in_process.transport import of_spec
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec

_SEARCHED = ("channels", "scaling", "padding", "filter")
_COLOURINGS_KEPT = 2
# Resampling fewer photos shows nothing.
_FEWEST_TO_TELL = 5
_FAINTEST_UNLABELLED = 0.1
_WEAKER = (
    "With no labels, this ranks by the model's confidence and its agreement with the mirrored "
    "photo. That is weaker evidence: a model can be sure, consistent and wrong."
)


@dataclass(frozen=True)
class _Trial:
    choices: dict[str, str]
    values: dict[str, Any]
    # On the photos themselves, and then on each resample of them.
    scores: np.ndarray


class _Bench:
    def __init__(self, layers: Sequence[Layer], renamed: Mapping[str, str]) -> None:
        self._layers, resolved = layers, resolve(layers)
        self.spec, self._file = resolved.spec, resolved.network
        if self._file is None or self._file.session is None or not self.spec.takes_photos:
            raise InputError("--search runs an ONNX model of RGB photos here. Give one as --model.")
        self.classes, self.locates = model_classes(self.spec, renamed), kind_of(self.spec).locates

    def spec_with(self, values: Mapping[str, Any]) -> Spec | None:
        """None where the model cannot take them."""
        assert self._file
        with suppress(InputError):
            named = Layer("the search", {"preset": self.spec.preset}, explicit=False)
            spec = settled_for(self._file, [named], [*self._layers, Layer("the search", values)])[1]
            return spec.model_copy(update={"model": self.spec.model})
        return None

    def job(self, spec: Spec, threshold: float) -> Job:
        """For photos that are decoded already."""
        own = spec.model_copy(update={"input": "raw", "engine": "python"})
        own = own.changed("serving", guard=False, base64=False, warmup=False)
        options = {tensors.SCORE_THRESHOLD: threshold} if self.locates else {}
        return of_spec(own, self._file).pipeline().job_for(kind_of(spec).name, options)

    def answer(self, job: Job, rgb: np.ndarray) -> Any:
        """An empty one where the network's values overflow, as a wrong scale can make them."""
        try:
            (found,) = run_job(job, [rgb])
        except RequestFailed as error:
            if "does not fit this model" not in str(error):
                raise InputError(f"The model fails on a photo: {error}") from error
        else:
            if not isinstance(found, ImageError):
                return found
        none, (height, width, _) = np.zeros(0), rgb.shape
        if not self.locates:
            return Classification(none, none, [])
        return Detections(
            np.zeros((0, 4)),
            none,
            none,
            [],
            Geometry(height, width, height, width, 0, 0, height, width, (1, 1)),
        )


def _consistency(plain: Any, mirrored: Any) -> float:
    """One photo's confidence, weighted by how much of it the mirrored photo repeats."""
    same = plain.classes[:, None] == mirrored.classes
    if not isinstance(plain, Detections):
        return float((same * np.outer(plain.scores, mirrored.scores)).sum())
    boxes = mirrored.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [plain.geometry.source_width, 0] * 2
    shared = (
        np.minimum.outer(plain.scores, mirrored.scores) * same * box_overlaps(plain.boxes, boxes)
    )
    agreed = shared.max(axis=1, initial=0).sum() + shared.max(axis=0, initial=0).sum()
    return float(agreed**2 / (2 * max(plain.scores.sum() + mirrored.scores.sum(), 1e-9)))


def _scores(bench: _Bench, specs: Sequence[Spec], dataset: Dataset) -> list[np.ndarray]:
    """Photo by photo, so that each is decoded once and only one is held."""
    photos = dataset.photos
    scorers: list[Any] = [(BoxScorer if bench.locates else ClassScorer)(dataset) for _ in specs]
    threshold = SCORE_THRESHOLD if dataset.names else _FAINTEST_UNLABELLED
    jobs, consistencies = [bench.job(spec, threshold) for spec in specs], []
    # Two at once, so that one is prepared while the network has the other.
    with ThreadPoolExecutor(2) as pool:

        def answers(rgb: np.ndarray) -> list[Any]:
            return list(pool.map(lambda job: bench.answer(job, rgb), jobs))

        for index, photo in enumerate(tqdm(photos, unit="photo", disable=None)):
            rgb = _decoded(bench.spec, index, photo)
            if dataset.names:
                for scorer, answer in zip(scorers, answers(rgb), strict=True):
                    scorer.add(photo, answer)
            else:
                consistencies.append(
                    [*map(_consistency, answers(rgb), answers(rgb[:, ::-1].copy()))]
                )
    counts = resamples(len(photos))
    if not dataset.names:
        return list((counts @ consistencies).T / len(photos))
    if bench.locates:
        return [scorer.matches["bbox"].mean_precision(counts) for scorer in scorers]
    return [counts @ np.less(scorer.ranks, 1) / len(photos) for scorer in scorers]


def _is_behind(gaps: np.ndarray) -> bool:
    """The gaps are taken resample by resample, so that what is hard for both cancels."""
    return bool(np.percentile(gaps[1:], 2.5) > 1e-9)


def _leading(ranked: Sequence[_Trial], key: str) -> set[str]:
    """The values that do no worse than the best one, over the trials that are otherwise alike."""
    best, gaps = ranked[0].choices[key], defaultdict(list)
    with_best = {tuple(each.choices.values()): each for each in ranked if each.choices[key] == best}
    for trial in ranked:
        if partner := with_best.get(tuple((trial.choices | {key: best}).values())):
            gaps[trial.choices[key]].append(partner.scores - trial.scores)
    values = {trial.choices[key] for trial in ranked}
    return {
        value
        for value in values
        if value not in gaps or not _is_behind(np.mean(gaps[value], axis=0))
    }


def _decoded(spec: Spec, index: int, photo: Photo) -> np.ndarray:
    reader = Uploader(upload_limits(spec))
    try:
        return reader.decode(reader.read(photo.path))
    except Refused as reason:
        raise ImageError(index, str(photo.path), str(reason)) from reason


def search(
    layers: Sequence[Layer],
    words: Sequence[str],
    images: Path | None,
    annotations: Path | None,
    most_photos: int,
    least: float | None,
    renamed: Mapping[str, str],
) -> Ranking:
    """`words` are the user's own flags, for the command that is printed."""
    bench = _Bench(layers, renamed)
    files = find_images([images]) if images and not annotations else []
    if files and (bench.locates or all(images in (file, file.parent) for file in files)):
        dataset = Dataset([Photo(file) for file in files], {}, [_WEAKER])
    else:
        dataset = read_dataset(images, annotations, bench.classes, bench.locates)
    if (count := len(dataset.photos)) > most_photos:
        dataset.photos = random.Random(0).sample(dataset.photos, most_photos)
        dataset.notes.append(f"These are {most_photos} of the {count} photos; see --sample.")

    colourings, filters = conventions.colourings(bench.spec), conventions.filters()
    framings = conventions.framings(bench.spec, crops=not bench.locates)
    framings = {name: values for name, values in framings.items() if bench.spec_with(values)}
    trials: dict[tuple, _Trial] = {}

    def run(*options: Any) -> list[tuple]:
        """Every combination. Returns all that have been tried, the best first."""
        values = {
            key: {**colourings[key[0]], **framings[key[1]], **filters[key[2]]}
            for key in product(*options)
            if key not in trials
        }
        specs = {key: spec for key in values if (spec := bench.spec_with(values[key]))}
        for key, scores in zip(specs, _scores(bench, [*specs.values()], dataset), strict=True):
            choices = dict(zip(_SEARCHED, (*key[0], *key[1:]), strict=True))
            trials[key] = _Trial(choices, values[key], scores)
        return sorted(trials, key=lambda key: -trials[key].scores[0])

    # A wrong colouring costs far more than the rest, so it is narrowed down first.
    first = run(colourings, list(framings)[:1], list(filters)[:1])
    ranked = [
        trials[key] for key in run([key[0] for key in first[:_COLOURINGS_KEPT]], framings, filters)
    ]
    if not ranked:
        raise InputError("No usual convention fits this model and these settings. Remove some.")

    leading = {key: _leading(ranked, key) for key in ranked[0].choices}

    def row(trial: _Trial) -> Ranked:
        low, high = np.percentile(trial.scores[1:], [2.5, 97.5]).tolist()
        leads = all(value in leading[key] for key, value in trial.choices.items())
        ties = leads and not _is_behind(ranked[0].scores - trial.scores)
        command = f"preproc-gen generate {shlex.join(words)} {as_flags(trial.values)}"
        return Ranked(
            trial.choices,
            float(trial.scores[0]),
            (low, high),
            ties or len(dataset.photos) < _FEWEST_TO_TELL,
            command,
        )

    if bench.spec.preset:
        dataset.notes.append(
            f"Its outputs look like {bench.spec.preset}'s. If that family's "
            f"convention leads, prefer --preset {bench.spec.preset}."
        )
    measure = "consistency" if not dataset.names else "map" if bench.locates else "top1"
    return Ranking(
        measure,
        len(dataset.photos),
        bool(dataset.names),
        list(map(row, ranked)),
        dataset.notes,
        least,
    )
