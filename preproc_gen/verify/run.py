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

from preproc_gen import tensors
from preproc_gen.audit.diagnosis import add_pictures, diagnose
from preproc_gen.audit.observation import observe
from preproc_gen.audit.subject import NotAPreprocessor, Subject
from preproc_gen.client.connection import RequestFailed
from preproc_gen.client.core import ServedPipeline
from preproc_gen.headers import Refused
from preproc_gen.network import is_plan, stored_network
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess
from preproc_gen.repository.manifest import (
    Manifest,
    find_manifest,
    pipeline_names,
    preprocessing_files,
)
from preproc_gen.server.local import LocalServer
from preproc_gen.server.twin import write_cpu_twin
from preproc_gen.spec.model import Spec
from preproc_gen.spec.stored import stored_spec
from preproc_gen.verify import executors, integrity
from preproc_gen.verify.answers import Answers
from preproc_gen.verify.cases import Case, built_in_cases, long_run
from preproc_gen.verify.comparison import Output, compare
from preproc_gen.verify.executors import Executor
from preproc_gen.verify.integrity import Problem
from preproc_gen.verify.report import Result, Verification

_log = logging.getLogger(__name__)


def verify_files(repository: Path, name: str | None, images: Sequence[Path]) -> Verification:
    manifest = find_manifest(repository, name)
    spec = manifest.spec
    executor = executors.in_process(spec, preprocessing_files(repository, spec))
    report = Verification(spec.name, executor.executed)
    _check_files(report, repository, manifest, served=False)
    _run_cases(report, spec, executor, images, _answers(report, spec, repository, None))
    return report


def verify_serving(
    repository: Path, name: str | None, images: Sequence[Path], start_timeout: float
) -> Verification:
    manifest = find_manifest(repository, name)
    with ExitStack() as stack:
        served = repository
        if manifest.spec.serving.device == "gpu":
            served = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            write_cpu_twin(repository, manifest, served)
        url = stack.enter_context(LocalServer(served, start_timeout=start_timeout)).url
        return verify_url(url, manifest.spec.name, images, repository, {})


def verify_url(
    url: str, name: str, images: Sequence[Path], repository: Path, options: Mapping[str, Any]
) -> Verification:
    with closing(ServedPipeline(url, name, **options)) as served:
        spec = stored_spec(served.spec, f"'{name}' at {url}")
        executor = executors.on_server(served, spec)
        report = Verification(spec.name, executor.executed)
        report.problems += integrity.on_server(served, spec)
        stale = None
        if at_hand := spec.name in pipeline_names(repository):
            manifest = find_manifest(repository, spec.name)
            if stale := integrity.staleness(served, spec, repository, manifest):
                report.problems.append(stale)
            _check_files(report, repository, manifest, served=True)
        if stale or not at_hand:
            report.problems += integrity.of_first_release(served, spec)
        answers = _answers(report, spec, None if stale else repository, served)
        _run_cases(report, spec, executor, images, answers)
        if spec.serving.base64:
            _check_base64(report, spec, served)
        return report


def _check_files(report: Verification, repository: Path, manifest: Manifest, served: bool) -> None:
    report.problems += integrity.in_repository(repository, manifest, served)
    if edited := manifest.edited(repository):
        report.notes.append(f"Changed since it was generated: {', '.join(edited)}.")


def _answers(
    report: Verification, spec: Spec, repository: Path | None, served: ServedPipeline | None
) -> Answers | None:
    if spec.model is None:
        return None
    file = stored_network(repository, spec) if repository else None
    if is_plan(spec.model.path):
        file, reason = None, "ONNX Runtime cannot run a TensorRT plan"
    elif not file or not file.is_file():
        file, reason = None, "its file is not here; name the repository, as in `verify DIR --url`"
    else:
        reason = "" if spec.decoder or served else "it has no decoder, and no server ran it"
    if reason:
        report.caveat = f"the model's answers were not compared: {reason}"
    if not served and reason:
        return None
    return Answers(spec, spec.model, file, served)


def _run_cases(
    report: Verification,
    spec: Spec,
    executor: Executor,
    images: Sequence[Path],
    answers: Answers | None,
) -> None:
    # First, since buffers that a large image has grown hide faults in their reuse.
    _add_long_run(report, spec, executor)
    on_gpu, photos = executor.executed.device == "gpu", 0
    for case in chain(built_in_cases(spec), (Case(str(path), path) for path in images)):
        _log.debug("Checking %s", case.name)
        try:
            (prepared,) = executor.batch([case.file], case.fill, case.size)
            image = decode(executor.uploader.read(case.file), spec.decode.exif_orientation)
            comparison = compare(case.spec(spec), image, Output.of(prepared), on_gpu)
            report.results.append(Result(case.name, comparison))
            # Noise holds no objects, so only photos test the answers.
            if answers and comparison.shape_ok and (image.is_jpeg or isinstance(case.file, Path)):
                agreement = answers.check(case.file, prepared, preprocess(spec, image.rgb))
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
        report.caveat = report.caveat or _caveat(report, spec, photos)
    if not all(result.comparison.ok for result in report.results):
        _add_diagnosis(report, spec, executor)


def _caveat(report: Verification, spec: Spec, photos: int) -> str | None:
    if not photos:
        return "the model's answers were not compared: no photo ran. Add some with --images"
    if spec.decoder and not any(
        each.detections and each.detections.matched for each in report.results
    ):
        return "neither side detected anything, so no boxes were compared. Add photos with --images"
    return None


def _add_long_run(report: Verification, spec: Spec, executor: Executor) -> None:
    """One case: the worst of its images, sent one by one and then in batches."""
    files = long_run(spec)
    _log.debug("Checking a run of %d images", len(files))
    on_gpu, name = executor.executed.device == "gpu", f"run of {len(files)} near sizes"
    comparisons, alone = [], []
    try:
        for file in files:
            alone.append(executor.run(file))
            comparisons.append(compare(spec, decode(file), alone[-1], on_gpu))
        together = map(Output.of, executor.batch(files))
        for index, (file, output) in enumerate(zip(files, together, strict=True)):
            if comparisons[index].ok and not output.equals(alone[index]):
                comparisons[index] = compare(spec, decode(file), output, on_gpu)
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
    job, name = served.outputs({}), tensors.base64_ensemble(spec.name)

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
