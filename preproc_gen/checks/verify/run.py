"""A whole verification."""

import base64
import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.build.repository.manifest import (
    Manifest,
    find_manifest,
    manifest_names,
)
from preproc_gen.checks.audit.diagnosis import add_pictures, diagnose
from preproc_gen.checks.audit.observation import observe
from preproc_gen.checks.audit.subject import NotAPreprocessor, Subject
from preproc_gen.checks.training.transform import Transform
from preproc_gen.checks.verify import executors, integrity
from preproc_gen.checks.verify.cases import Case, built_in_cases, long_run
from preproc_gen.checks.verify.comparison import Comparison, Output
from preproc_gen.checks.verify.executors import Executor
from preproc_gen.checks.verify.integrity import Problem
from preproc_gen.checks.verify.judge import Judge
from preproc_gen.checks.verify.report import Result, Verification
from preproc_gen.checks.verify.results import ResultChecker
from preproc_gen.checks.verify.stages import StagedResultChecker
from preproc_gen.client.connection import RequestFailed
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.folders import find_images
from preproc_gen.models.network_file import is_plan, stored_network
from preproc_gen.protocol import tensors
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.runtime.refusals import Refused
from preproc_gen.serving.in_process.transport import of_repository
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.twin import write_cpu_twin
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec

_log = logging.getLogger(__name__)


def verify_files(
    repository: Path, name: str | None, images: Sequence[Path], against: Transform | None = None
) -> Verification:
    manifest = find_manifest(repository, name)
    spec = manifest.spec
    with closing(of_repository(repository, spec.ensemble).pipeline()) as served:
        executor = Executor(served, spec)
        report = Verification(spec.ensemble, executor.executed)
        _check_files(report, repository, manifest, served=False)
        if not any(problem.cause in ("missing", "version") for problem in report.problems):
            answers = _answers(report, spec, repository, served)
            _run_cases(report, spec, executor, images, answers, against)
    return report


def verify_serving(
    repository: Path,
    name: str | None,
    images: Sequence[Path],
    start_timeout: float,
    against: Transform | None = None,
) -> Verification:
    manifest = find_manifest(repository, name)
    with ExitStack() as stack:
        served = repository
        if manifest.spec.serving.device == "gpu":
            served = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            write_cpu_twin(repository, manifest, served)
        url = stack.enter_context(LocalServer(served, start_timeout=start_timeout)).url
        return verify_url(url, manifest.spec.ensemble, images, repository, {}, against)


def verify_url(
    url: str,
    name: str | None,
    images: Sequence[Path],
    repository: Path,
    options: Mapping[str, Any],
    against: Transform | None = None,
) -> Verification:
    with closing(ServedPipeline(url, name, **options)) as served:
        spec = stored_spec(served.spec, f"'{served.requested_name}' at {url}")
        spec = spec.model_copy(update={"version": served.contract.release})
        executor = Executor(served, spec)
        report = Verification(spec.ensemble, executor.executed)
        report.problems += integrity.on_server(served, spec)
        stale = None
        # A server may have started before its pipeline had versions.
        names = (spec.ensemble, tensors.versioned(spec.name, spec.version or 1))
        if at_hand := [each for each in names if each in manifest_names(repository)]:
            manifest = find_manifest(repository, at_hand[0])
            if stale := integrity.staleness(served, spec, repository, manifest):
                report.problems.append(stale)
            _check_files(report, repository, manifest, served=True)
        answers = _answers(report, spec, None if stale else repository, served)
        _run_cases(report, spec, executor, images, answers, against)
        if spec.serving.base64:
            _check_base64(report, spec, served)
        return report


def _check_files(report: Verification, repository: Path, manifest: Manifest, served: bool) -> None:
    report.problems += integrity.in_repository(repository, manifest, served)
    if edited := manifest.edited(repository):
        report.notes.append(f"Changed since it was generated: {', '.join(edited)}.")


def _answers(
    report: Verification, spec: Spec, repository: Path | None, served: ServedPipeline
) -> ResultChecker | StagedResultChecker | None:
    if spec.model is None:
        return None
    file = stored_network(repository, spec) if repository else None
    if any(stage.model and is_plan(stage.model.path) for stage in spec.stages):
        file, reason = None, "ONNX Runtime cannot run a TensorRT plan"
    elif not file or not file.is_file():
        file, reason = None, "its file is not here; name the repository, as in `verify DIR --url`"
    else:
        reason = (
            ""
            if spec.decoder or not served.connection.is_local
            else "it has no decoder, and no server ran it"
        )
    if reason:
        report.caveat = f"the model's answers were not compared: {reason}"
    if reason and (served.connection.is_local or spec.is_staged):
        return None
    if spec.is_staged and repository:
        return StagedResultChecker(spec, repository, served)
    return ResultChecker(spec, spec.model, file, served)


def _run_cases(
    report: Verification,
    spec: Spec,
    executor: Executor,
    images: Sequence[Path],
    answers: ResultChecker | StagedResultChecker | None,
    against: Transform | None,
) -> None:
    judge = Judge(spec, executor.executed.device == "gpu" and not spec.is_staged, against)
    report.reference = against.name if against else report.reference
    # First, since buffers that a large image has grown hide faults in their reuse.
    _add_long_run(report, spec, executor, judge)
    own = (
        Case(str(path), path, is_scene=True)
        for path in find_images(images, executor.uploader.takes_arrays)
    )
    photos, reductions = 0, []
    for case in chain(built_in_cases(spec), own):
        _log.debug("Checking %s", case.name)
        try:
            (prepared,) = executor.batch([case.file], case.fill, case.size)
            image = executor.source(case.spec(spec), case.file)
            comparison = judge.compare(case, image, Output.of(prepared))
            if comparison is None:
                report.notes.append(f"Left out '{case.name}', on which {report.reference} fails.")
                continue
            report.results.append(Result(case.name, comparison))
            if image.size:
                whole = decode(executor.uploader.read(case.file), spec.decode.exif_orientation)
                reductions.append(_errors(case.spec(spec), whole.rgb, prepared[tensors.PIXELS]))
            if answers and comparison.shape_ok and case.is_scene:
                agreement = answers.check(case.file, image, prepared)
                report.results[-1] = Result(case.name, comparison, agreement)
                photos += 1
        except (Refused, OSError) as problem:
            report.failures[case.name] = str(problem)

    if not report.results:
        message = (
            f"No case could run, so nothing was checked: limits.megapixels is "
            f"{spec.limits.megapixels:g} and limits.megabytes is {spec.limits.megabytes:g}. "
            "Raise them, or see why the images were refused."
        )
        report.problems.append(Problem("no_cases", message))
    if answers:
        report.problems += answers.problems.values()
        report.caveat = report.caveat or _caveat(report, spec, photos, answers.unchecked)
    if reductions:
        _add_reduction(report, reductions)
    if not all(result.comparison.ok for result in report.results):
        _explain(report, spec, executor, judge)


def _explain(report: Verification, spec: Spec, executor: Executor, judge: Judge) -> None:
    if judge.against:
        judge.explain(report)
    if not report.cure and spec.takes_photos and spec.tensor_channels == 3 and not spec.decode.gray:
        _add_diagnosis(report, spec, executor)


def _add_reduction(report: Verification, errors: Sequence[tuple[float, float]]) -> None:
    worst, mean = max(each[0] for each in errors), np.mean([each[1] for each in errors])
    inexact = f"decode.reduced is up to {worst:.0f} grey levels from a whole decoding"
    report.caveat = f"{inexact}; and {report.caveat}" if report.caveat else inexact
    report.notes.append(
        f"JPEGs were compared with OpenCV's own reduced decoding. From a whole one they are "
        f"{mean:.1f} grey levels off on average. docs/reference/performance.md gives what that "
        "cost YOLOX-nano in mAP, and `preproc-gen eval` measures it for your model."
    )


def _errors(spec: Spec, rgb: np.ndarray, pixels: np.ndarray) -> tuple[float, float]:
    """The worst and the mean, over the content."""
    expected = preprocess(spec, rgb)
    wanted, actual = (to_levels(each, spec.tensor) for each in (expected.pixels, pixels))
    errors = (
        np.abs(wanted - actual)[expected.mask()] if wanted.shape == actual.shape else np.zeros(1)
    )
    return float(errors.max()), float(errors.mean())


def _caveat(report: Verification, spec: Spec, photos: int, unchecked: set[str]) -> str | None:
    if not photos:
        return "the model's answers were not compared: no photo ran. Add some with --images"
    if unchecked:
        return f"no region reached '{min(unchecked)}'. Add photos that have one with --images"
    if spec.decoder and not any(
        each.detections and each.detections.matched for each in report.results
    ):
        return "neither side detected anything, so no boxes were compared. Add photos with --images"
    return None


def _add_long_run(report: Verification, spec: Spec, executor: Executor, judge: Judge) -> None:
    """One case: the worst of its images, sent one by one and then in batches."""
    files = long_run(spec)
    _log.debug("Checking a run of %d images", len(files))
    name, comparisons, alone = f"run of {len(files)} near sizes", [], []

    def compared(file: bytes | np.ndarray, output: Output) -> Comparison:
        comparison = judge.compare(Case(name, file), executor.source(spec, file), output)
        if comparison is None:
            raise Refused(f"{report.reference} fails on it")
        return comparison

    try:
        for file in files:
            alone.append(executor.run(file))
            comparisons.append(compared(file, alone[-1]))
        together = map(Output.of, executor.batch(files))
        for index, (file, output) in enumerate(zip(files, together, strict=True)):
            if comparisons[index].ok and not output.equals(alone[index]):
                comparisons[index] = compared(file, output)
    except Refused as reason:
        report.failures[name] = str(reason)
        return
    if wrong := [each for each in comparisons if not each.ok]:
        report.notes.append(f"{len(wrong)} of the run's {len(files)} images came back wrong.")
    if comparisons:
        worst = max(wrong or comparisons, key=lambda each: each.content_error or 0)
        report.results.append(Result(name, worst))


def _check_base64(report: Verification, spec: Spec, served: ServedPipeline) -> None:
    """The second ensemble must answer as the first."""
    job, name = served.outputs({}), tensors.base64_ensemble(spec.ensemble)

    def as_text(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        texts = [[base64.b64encode(file)] for file in inputs[tensors.IMAGE]]
        return served.connection.infer(name, inputs | {tensors.IMAGE: np.array(texts, object)})

    files = long_run(spec)[:1]
    try:
        pairs = zip(
            *(executors.answered(each, files) for each in (job, replace(job, infer=as_text))),
            strict=True,
        )
        same = all(_alike(text[key], plain.get(key)) for plain, text in pairs for key in text)
    except (Refused, RequestFailed):
        same = False
    if not same:
        message = f"'{name}' does not answer as '{spec.name}' does. Regenerate the pipeline."
        report.problems.append(Problem("base64", message))


def _alike(first: np.ndarray, second: np.ndarray | None) -> bool:
    if second is None or first.shape != second.shape:
        return False
    return bool(
        np.allclose(first, second, 1e-3, 1e-3)
        if first.dtype.kind == "f"
        else (first == second).all()
    )


def _add_diagnosis(report: Verification, spec: Spec, executor: Executor) -> None:
    subject = Subject(spec.name, lambda image: executor.run(image).pixels, spec.input == "raw")
    try:
        seen = observe(subject)
        report.findings = diagnose(seen, spec, "the spec")
        add_pictures(seen, spec, report.findings, None)
    except (NotAPreprocessor, Refused) as problem:
        report.notes.append(f"No diagnosis: {problem}")
        return
    if not report.findings:
        report.notes.append("Probing found no general fault, so it lies in the cases marked above.")
