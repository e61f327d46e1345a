"""This module runs a labelled set through a pipeline and scores the results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.checks.evaluate.coco_format import SCORE_THRESHOLD
from preproc_gen.checks.evaluate.dataset import Dataset, ModelClasses
from preproc_gen.checks.evaluate.readers import read_dataset
from preproc_gen.checks.evaluate.report import Evaluation
from preproc_gen.checks.evaluate.scoring import BoxScorer, ClassScorer
from preproc_gen.checks.evaluate.text import TextScorer, read_transcripts
from preproc_gen.checks.evaluate.truncation import describe_limits, is_truncated
from preproc_gen.client import Client, Detections, ImageError
from preproc_gen.client.client import concurrency_of, pipeline_of, run_job
from preproc_gen.models.result_kinds.kind import decoder_of
from preproc_gen.models.result_kinds.registry import kind_of, pipeline_result_kind
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError, listing, warn
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec


def model_classes(spec: Spec, class_map: Mapping[str, str]) -> ModelClasses:
    """Return the classes of a detector or a classifier, and refuse any other pipeline."""
    kind = kind_of(spec).name
    if spec.model is None or kind not in ("boxes", "classes"):
        raise InputError(
            f"eval scores detectors, classifiers and text, but '{spec.name}' returns {kind}. "
            "Generate one of those with --model and --decoder."
        )
    decoder = decoder_of(spec.model)
    class_count = decoder.class_count(decoder.roles(spec.model.outputs) or {})
    return ModelClasses(spec.model.labels, class_count, class_map)


def evaluate(
    client: Client,
    images: Path | None,
    annotations: Path | None,
    min_score: float | None,
    class_map: Mapping[str, str],
) -> Evaluation:
    """Score a pipeline on labelled photos.

    Args:
        client: The client of the pipeline.
        images: The folder of the photos, unless the annotations say where they are.
        annotations: The labels, unless each class has a folder under `images`.
        min_score: The lowest score that passes, from --min.
        class_map: The model's name for each class that has another name in the set.

    Raises:
        InputError: The set is faulty, a photo failed, or `min_score` is given and the classes could
            only be matched by number.
    """
    served = pipeline_of(client)
    name = client.name or served.contract.name
    spec = stored_spec(served.spec, f"'{name}' at {served.connection.url}")
    kind = pipeline_result_kind(spec)
    scorer: Any
    if kind.name == "text":
        dataset = read_transcripts(images, annotations)
        scorer = TextScorer()
    else:
        dataset = read_dataset(images, annotations, model_classes(spec, class_map), kind.has_boxes)
        scorer = BoxScorer(dataset) if kind.has_boxes else ClassScorer(dataset)
    if min_score is not None:
        dataset.require_named_classes("--min")

    pose_stage = _pose_stage(served.contract)
    job = served.job_for(kind.name, {"score_threshold": SCORE_THRESHOLD} if kind.has_boxes else {})
    paths = [photo.path for photo in dataset.photos]
    results = run_job(job, paths, concurrency_of(client), progress=True)
    # `truncated` collects the photos whose results a limit cut short. `lost_confident` collects
    # those of them that lost more than low-scoring detections.
    failures, truncated, lost_confident = [], [], []
    for photo, result in zip(dataset.photos, results, strict=True):
        if isinstance(result, ImageError):
            failures.append(result)
            continue
        scorer.add(photo, _with_poses(result, spec, pose_stage) if pose_stage else result)
        if is_truncated(result):
            truncated.append(photo.path)
            if _loses_confident_results(result, served.contract):
                lost_confident.append(photo.path)
    if failures:
        raise InputError(
            f"No score is given, because photos failed: {listing(failures)}. Fix or remove them."
        )

    scores = scorer.scores()
    scores.notes += _notes(dataset, spec, served.contract, pose_stage)
    if truncated:
        scores.notes.append(
            _report_truncation(truncated, lost_confident, describe_limits(served.spec))
        )
    return Evaluation(
        name, len(paths), scores, min_score, len(truncated), dataset.matched_by_number is not None
    )


def _pose_stage(contract: Contract) -> str | None:
    """Return the name of the first stage that finds keypoints in the detector's boxes."""
    for stage in contract.stages:
        if stage.result == "points" and stage.detector is None:
            return stage.name
    return None


def _with_poses(detections: Detections, spec: Spec, stage_name: str) -> Detections:
    """Return the detections with a later stage's keypoints. A box that it skipped gets zeros."""
    network = next(stage.model for stage in spec.then if stage.name == stage_name)
    assert network
    keypoint_count = network.outputs[0].shape[1]
    zeros = np.zeros((keypoint_count, 3))
    keypoints = [pose.keypoints if pose else zeros for pose in detections.stages[stage_name]]
    return replace(detections, keypoints=np.reshape(keypoints, (len(detections), *zeros.shape)))


def _loses_confident_results(result: object, contract: Contract) -> bool:
    """Return whether a truncated result would be truncated at the pipeline's own threshold too."""
    if not isinstance(result, Detections) or not len(result):
        return True
    (default_threshold,) = contract.options["score_threshold"].default
    # The detections are sorted by score, so the last is the weakest that was kept.
    return bool(result.scores[-1] > default_threshold)


def _report_truncation(
    truncated: Sequence[Path], lost_confident: Sequence[Path], limits: str
) -> str:
    """Return the note on truncated results, and warn if more than weak detections were lost."""
    if lost_confident:
        warn(
            f"A limit cut short the results of {listing(lost_confident)}, which lowers the score. "
            f"{limits}"
        )
        return f"A limit cut short the results of {len(truncated)} photos. {limits}"
    return (
        f"A limit cut short the results of {len(truncated)} photos, as is usual at a score "
        f"threshold of {SCORE_THRESHOLD}. {limits}"
    )


def _notes(dataset: Dataset, spec: Spec, contract: Contract, pose_stage: str | None) -> list[str]:
    """Return the notes on the labels, and on what the score does not cover."""
    notes = list(dataset.notes)
    if unscored := [stage.name for stage in contract.stages if stage.name != pose_stage]:
        notes.append(f"The results of {listing(unscored)} are not scored.")
    if (
        pipeline_result_kind(spec).has_boxes
        and spec.model
        and decoder_of(spec.model).selects_own_boxes
    ):
        notes.append("The model selects its own boxes. A score threshold inside it lowers its mAP.")
    return notes
