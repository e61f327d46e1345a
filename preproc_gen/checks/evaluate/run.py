"""A labelled set through a pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.checks.evaluate.coco_format import SCORE_THRESHOLD
from preproc_gen.checks.evaluate.dataset import ModelClasses
from preproc_gen.checks.evaluate.readers import read_dataset
from preproc_gen.checks.evaluate.report import Evaluation
from preproc_gen.checks.evaluate.scoring import BoxScorer, ClassScorer
from preproc_gen.checks.evaluate.text import TextScorer, read_transcripts
from preproc_gen.client import Client, Detections, ImageError
from preproc_gen.client.client import concurrency_of, pipeline_of, run_job
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import kind_of, result_of
from preproc_gen.protocol.errors import InputError, listing
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec


def model_classes(spec: Spec, renamed: Mapping[str, str]) -> ModelClasses:
    """Refuses a pipeline that has no score."""
    kind = kind_of(spec).name
    if spec.model is None or kind not in ("boxes", "classes"):
        raise InputError(
            f"'{spec.name}' returns {kind}, and eval scores detectors, classifiers and text. "
            "Name one with --model and --decoder."
        )
    decoder = decoder_of(spec.model)
    return ModelClasses(
        spec.model.labels, decoder.class_count(decoder.roles(spec.model.outputs) or {}), renamed
    )


def _with_poses(found: Detections, spec: Spec, name: str) -> Detections:
    """A later stage's points as the boxes' own. A box that it passed over has none that match."""
    network = next(stage.model for stage in spec.then if stage.name == name)
    assert network
    none = np.zeros((network.outputs[0].shape[1], 3))
    points = [pose.keypoints if pose else none for pose in found.stages[name]]
    return replace(found, keypoints=np.reshape(points, (len(found), *none.shape)))


def evaluate(
    client: Client,
    images: Path | None,
    annotations: Path | None,
    least: float | None,
    renamed: Mapping[str, str],
) -> Evaluation:
    served = pipeline_of(client)
    spec = stored_spec(served.spec, f"'{client.name}' at {served.connection.url}")
    kind = result_of(spec)
    scorer: Any
    if kind.name == "text":
        dataset = read_transcripts(images, annotations)
        scorer = TextScorer(dataset)
    else:
        dataset = read_dataset(images, annotations, model_classes(spec, renamed), kind.locates)
        scorer = BoxScorer(dataset) if kind.locates else ClassScorer(dataset)
    poses = [
        stage.name
        for stage in served.contract.stages
        if (stage.result, stage.detector) == ("points", None)
    ]
    job = served.job_for(kind.name, {"score_threshold": SCORE_THRESHOLD} if kind.locates else {})
    paths, failures = [photo.path for photo in dataset.photos], []
    results = run_job(job, paths, concurrency_of(client), progress=True)
    for photo, result in zip(dataset.photos, results, strict=True):
        if isinstance(result, ImageError):
            failures.append(result)
        else:
            scorer.add(photo, _with_poses(result, spec, poses[0]) if poses else result)
    if failures:
        raise InputError(f"No score is given, since photos failed: {listing(failures)}.")
    scores = scorer.scores()
    scores.notes += dataset.notes
    if unscored := [each.name for each in served.contract.stages if each.name not in poses[:1]]:
        scores.notes.append(f"The answers of {listing(unscored)} are not scored.")
    if kind.locates and spec.model and decoder_of(spec.model).model_selects:
        scores.notes.append("The model selects its own boxes. A threshold in it lowers its mAP.")
    return Evaluation(client.name, len(dataset.photos), scores, least)
