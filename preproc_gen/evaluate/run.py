"""A labelled set through a server."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from preproc_gen.answers.head import decoder_of
from preproc_gen.answers.registry import head_of
from preproc_gen.client import ImageError
from preproc_gen.client.client import run_job
from preproc_gen.client.core import ServedPipeline
from preproc_gen.errors import InputError, listing
from preproc_gen.evaluate.dataset import ModelClasses
from preproc_gen.evaluate.readers import read_dataset
from preproc_gen.evaluate.report import Evaluation
from preproc_gen.evaluate.scoring import BoxScorer, ClassScorer
from preproc_gen.output.coco import SCORE_THRESHOLD
from preproc_gen.spec.model import Spec
from preproc_gen.spec.stored import stored_spec

_IN_FLIGHT = 4


def model_classes(spec: Spec, renamed: Mapping[str, str]) -> ModelClasses:
    """Refuses a pipeline that has no score."""
    kind = head_of(spec).name
    if spec.model is None or kind not in ("boxes", "classes"):
        raise InputError(
            f"'{spec.name}' returns {kind}, and eval scores detectors and classifiers. "
            "Name one with --model and --decoder."
        )
    decoder = decoder_of(spec.model)
    return ModelClasses(
        spec.model.labels, decoder.class_count(decoder.roles(spec.model.outputs) or {}), renamed
    )


def evaluate(
    url: str,
    name: str,
    connection: Mapping[str, Any],
    images: Path | None,
    annotations: Path | None,
    least: float | None,
    renamed: Mapping[str, str],
) -> Evaluation:
    with closing(ServedPipeline(url, name, **connection)) as served:
        spec = stored_spec(served.spec, f"'{name}' at {url}")
        locates = head_of(spec).locates
        dataset = read_dataset(images, annotations, model_classes(spec, renamed), locates)
        scorer: Any = BoxScorer(dataset) if locates else ClassScorer(dataset)
        job: Any = (
            served.detecting({"score_threshold": SCORE_THRESHOLD})
            if locates
            else served.classifying()
        )
        results = run_job(job, [photo.path for photo in dataset.photos], _IN_FLIGHT, progress=True)
        failures = []
        for photo, result in zip(dataset.photos, results, strict=True):
            if isinstance(result, ImageError):
                failures.append(result)
            else:
                scorer.add(photo, result)
    if failures:
        raise InputError(f"No score is given, since photos failed: {listing(failures)}.")
    scores = scorer.scores()
    scores.notes += dataset.notes
    if locates and spec.model and decoder_of(spec.model).model_selects:
        scores.notes.append("The model selects its own boxes. A threshold in it lowers its mAP.")
    return Evaluation(name, len(dataset.photos), scores, least)
