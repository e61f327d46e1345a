"""This module runs two pipelines on the same photos, and decides whether they agree."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from preproc_gen.checks.compare.changes import (
    FIRST_STAGE,
    Description,
    find_changes,
    has_same_network,
)
from preproc_gen.checks.compare.report import Accuracy, Comparison, Problem
from preproc_gen.checks.compare.sides import Side
from preproc_gen.checks.compare.tally import Tally
from preproc_gen.checks.evaluate.readers import read_dataset
from preproc_gen.checks.evaluate.run import evaluate, model_classes
from preproc_gen.checks.evaluate.text import read_transcripts
from preproc_gen.client.client import pipeline_of, run_job
from preproc_gen.client.connection import RequestFailed
from preproc_gen.client.folders import find_images
from preproc_gen.client.job import Job
from preproc_gen.client.uploads import Uploader
from preproc_gen.models.result_kinds.registry import pipeline_result_kind
from preproc_gen.protocol.contract import read_contract
from preproc_gen.protocol.errors import ImageError, InputError, listing
from preproc_gen.spec.model import Spec


@dataclass(frozen=True)
class Criteria:
    """Holds the photos to compare on, and what the candidate must achieve on them."""

    images: Sequence[Path] = ()
    annotations: Path | None = None
    # The model's name for each class that the annotations call something else.
    class_map: Mapping[str, str] = field(default_factory=dict)
    # The fraction that must agree in each part of the results, such as the boxes or the masks.
    min_agreement: float = 0.5
    # The largest loss of accuracy that passes, in percentage points.
    max_drop: float = 1.0
    accept_changes: bool = False


def find_photos(pipeline: Description, criteria: Criteria) -> list[Path]:
    """Return the files to compare on, and refuse paths or annotations that cannot be used."""
    if missing := [path for path in criteria.images if not os.path.lexists(path)]:
        raise InputError(f"--images {listing(missing)}: no such file or folder. Check the path.")
    if criteria.annotations is None:
        uploader = Uploader.of(read_contract(pipeline.ensemble))
        return find_images(criteria.images, uploader.takes_arrays)
    if len(criteria.images) > 1:
        raise InputError(
            f"--annotations describes one folder of photos, but --images names "
            f"{len(criteria.images)} paths. Give only that folder."
        )
    folder = criteria.images[0] if criteria.images else None
    kind = pipeline_result_kind(pipeline.spec)
    if kind.name == "text":
        dataset = read_transcripts(folder, criteria.annotations)
    else:
        classes = model_classes(pipeline.spec, criteria.class_map)
        dataset = read_dataset(folder, criteria.annotations, classes, kind.has_boxes)
    if by_number := dataset.matched_by_number:
        raise InputError(
            "--annotations needs classes that are matched by name, but these could only be matched "
            f"by number, because {by_number.reason}. {by_number.fix}."
        )
    return [photo.path for photo in dataset.photos]


def compare(
    baseline: Side, candidate: Side, photos: Sequence[Path], criteria: Criteria
) -> Comparison:
    """Run both sides on the photos, and report every reason to refuse the candidate."""
    for side in (baseline, candidate):
        side.check_runs_as_deployed()
    changes = find_changes(baseline.description, candidate.description)
    report = Comparison(baseline, candidate, changes, criteria.accept_changes)
    report.problems += [Problem("breaking", line) for line in changes.breaking]
    report.notes += _notes_on_hardware(report)

    old_kind, new_kind = (
        pipeline_of(side.client).contract.result for side in (baseline, candidate)
    )
    if old_kind == new_kind:
        _compare_results(report, old_kind, photos)
        report.problems += _agreement_problems(report, criteria.min_agreement)
    else:
        message = (
            f"The results cannot be compared: the baseline returns {old_kind}, but the candidate "
            f"returns {new_kind}. Check the candidate's --decoder."
        )
        report.problems.append(Problem("not_compared", message))
    if criteria.annotations:
        _compare_accuracy(report, criteria)
    return report


def _notes_on_hardware(report: Comparison) -> Iterator[str]:
    """Yield a note if the candidate ran on the CPU, and might give other results on a GPU."""
    candidate = report.candidate
    is_for_gpu = candidate.description.spec.serving.device == "gpu"
    if candidate.is_local and (is_for_gpu or report.changes.networks):
        yield (
            "The candidate ran on the CPU, where ONNX Runtime computes most float16 operators in "
            "float32. To check what a GPU computes, give the address of a server that has one."
        )


def _compare_results(report: Comparison, kind: str, photos: Sequence[Path]) -> None:
    """Fill in the report's agreement, and record the photos that a side could not process."""
    old_job = pipeline_of(report.baseline.client).job_for(kind, {})
    new_job = pipeline_of(report.candidate.client).job_for(kind, {})
    tally = Tally(_multi_label_stages(report.baseline.description.spec))
    left_out, candidate_failures = [], []
    for photo in tqdm(photos, unit="image", disable=None, delay=1, leave=False):
        old_result, new_result = _run_on_photo(old_job, photo), _run_on_photo(new_job, photo)
        if isinstance(old_result, ImageError):
            left_out.append(old_result)
        elif isinstance(new_result, ImageError):
            candidate_failures.append(new_result)
        else:
            tally.add(old_result, new_result)
            report.images += 1
    report.parts = tally.parts()
    if left_out:
        report.notes.append(
            f"{len(left_out)} of {len(photos)} images were left out, because the baseline gives "
            f"no result for them: {listing(left_out)}."
        )
    if candidate_failures:
        message = (
            f"The candidate fails on {len(candidate_failures)} of {len(photos)} images that the "
            f"baseline processes: {listing(candidate_failures)}."
        )
        report.problems.append(Problem("failed_images", message))


def _multi_label_stages(spec: Spec) -> list[str]:
    """Return the names of the stages whose classifier may report several classes at once."""
    stages = [(FIRST_STAGE, spec), *((stage.name, stage) for stage in spec.then)]
    return [name for name, stage in stages if stage.model and stage.model.multi_label]


def _run_on_photo(job: Job[Any], photo: Path) -> Any:
    """Return the result for one photo, or an ImageError.

    Each photo has a request to itself, because NaN from the network fails a whole request.
    """
    try:
        (result,) = run_job(job, [photo])
    except RequestFailed as error:
        return ImageError(0, str(photo), str(error).rstrip("."))
    return result


def _agreement_problems(report: Comparison, min_agreement: float) -> Iterator[Problem]:
    """Yield a problem for each part that disagrees, and each network that was never compared."""
    if not report.parts:
        reason = "neither pipeline finds anything" if report.images else "no image gave two results"
        message = f"Nothing could be compared, because {reason}. Use photos that the model knows."
        yield Problem("not_compared", message)
        return
    for part in report.parts:
        if part.agreement < min_agreement:
            message = (
                f"The results differ in their {part.title}: {part.agreeing} of {part.compared} "
                f"agree ({part.agreement:.1%}), and at least {min_agreement:.1%} must."
            )
            yield Problem("disagreement", message)

    # "regions" only says that a stage ran, and not that it found anything.
    compared_stages = {part.stage for part in report.parts if part.name != "regions"}
    old_stages = {stage.name for stage in pipeline_of(report.baseline.client).contract.stages}
    for stage in pipeline_of(report.candidate.client).contract.stages:
        if stage.name in compared_stages:
            continue
        if stage.name not in old_stages:
            report.notes.append(f"The stage '{stage.name}' is new, so it was not compared.")
        elif has_same_network(
            stage.name, report.baseline.description, report.candidate.description
        ):
            report.notes.append(
                f"No image gave results for the stage '{stage.name}'. Its network is unchanged."
            )
        else:
            message = (
                f"The stage '{stage.name}' was not compared, because no image gave results for "
                "it. Add photos of the objects that it works on."
            )
            yield Problem("not_compared", message)


def _compare_accuracy(report: Comparison, criteria: Criteria) -> None:
    """Score both sides on the annotations, and record each score that drops too far."""
    if any(problem.cause == "failed_images" for problem in report.problems):
        message = "The candidate has no score, because it does not process every labelled image."
        report.problems.append(Problem("accuracy", message))
        return
    folder = criteria.images[0] if criteria.images else None
    scores = []
    for side in (report.baseline, report.candidate):
        evaluation = evaluate(side.client, folder, criteria.annotations, None, criteria.class_map)
        if evaluation.matched_by_number:
            raise InputError(
                f"--annotations needs classes that are matched by name, but {side.title} names "
                "none. Generate it with --labels, or leave out --annotations."
            )
        scores.append(evaluation.scores)
    old_scores, new_scores = scores
    # `dict.fromkeys` drops the notes that both sides share, and keeps the order.
    report.notes += dict.fromkeys([*old_scores.notes, *new_scores.notes])
    for part, metrics in old_scores.kinds.items():
        # The first metric is the main one: mAP, top-1 or the accuracy of characters.
        measure, old_score = next(iter(metrics.items()))
        new_score = new_scores.kinds.get(part, {}).get(measure)
        report.accuracy.append(Accuracy(part, measure, old_score or 0, new_score or 0))
    for score in report.accuracy:
        if score.drop > criteria.max_drop:
            message = (
                f"The score '{score.part} {score.measure}' drops from {score.baseline:.4f} to "
                f"{score.candidate:.4f}. That is {score.drop:.2f} points, and --max-drop allows "
                f"{criteria.max_drop:g}."
            )
            report.problems.append(Problem("accuracy", message))
    if not any(score.baseline or score.candidate for score in report.accuracy):
        message = (
            "Both pipelines score 0, so a loss of accuracy could not show. Check that the "
            "annotations belong to these photos, and that their classes are the model's."
        )
        report.problems.append(Problem("accuracy", message))
