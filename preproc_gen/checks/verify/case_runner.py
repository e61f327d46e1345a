"""This module sends the built-in cases and the user's photos through a pipeline to judge them."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from preproc_gen.checks.audit.diagnosis import add_pictures, diagnose
from preproc_gen.checks.audit.observation import observe
from preproc_gen.checks.audit.subject import NotAPreprocessor, Subject
from preproc_gen.checks.training.transform import Transform
from preproc_gen.checks.verify.cases import Case, built_in_cases, long_run
from preproc_gen.checks.verify.comparison import Comparison, Output
from preproc_gen.checks.verify.executors import Executor, run_to_end
from preproc_gen.checks.verify.integrity import Problem
from preproc_gen.checks.verify.judge import Judge
from preproc_gen.checks.verify.report import Result, Verification
from preproc_gen.checks.verify.results import ResultChecker
from preproc_gen.checks.verify.stages import StagedResultChecker
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.folders import find_images
from preproc_gen.models.network_file import is_plan, stored_network
from preproc_gen.protocol import tensors
from preproc_gen.reference.decode import decode
from preproc_gen.reference.pixels import preprocess, to_levels
from preproc_gen.runtime.refusals import Refused
from preproc_gen.spec.model import Spec

_log = logging.getLogger(__name__)


class CaseRunner:
    """Runs every case on one pipeline, and writes the outcome into `report`."""

    def __init__(self, spec: Spec, served: ServedPipeline, against: Transform | None) -> None:
        self._spec, self._served = spec, served
        self._executor = Executor(served, spec)
        decodes_on_gpu = self._executor.executed.device == "gpu" and not spec.is_staged
        self._judge = Judge(spec, decodes_on_gpu, against)
        self.report = Verification(spec.ensemble, self._executor.executed)
        if against:
            self.report.reference = against.name
        self._checker: ResultChecker | StagedResultChecker | None = None
        # The cases in which the model gave a result, and that result was compared.
        self._compared: list[str] = []
        # For each JPEG that was decoded at a reduced size: its worst and its mean error.
        self._reduction_errors: list[tuple[float, float]] = []

    def run(self, images: Sequence[Path], repository: Path | None) -> None:
        """Run the cases. `repository` holds the model files to compare with, if it is given."""
        report, spec = self.report, self._spec
        self._checker = self._choose_checker(repository)
        # This comes first, because buffers that a large image has grown hide faults in their reuse.
        self._run_long_run()
        paths = find_images(images, self._executor.uploader.takes_arrays)
        photos = [Case(str(path), path, is_scene=True) for path in paths]
        for case in chain(built_in_cases(spec), photos):
            _log.debug("Checking %s", case.name)
            try:
                self._run_case(case)
            except (Refused, OSError) as problem:
                report.failures[case.name] = str(problem)

        if not report.results:
            message = (
                "Every image was refused, so nothing was checked. limits.megapixels is "
                f"{spec.limits.megapixels:g} and limits.megabytes is {spec.limits.megabytes:g}. "
                "Raise them, or read why the images were refused."
            )
            report.problems.append(Problem("no_cases", message))
        if self._checker:
            report.problems += self._checker.problems.values()
        if spec.model:
            self._note_what_was_not_compared([photo.name for photo in photos])
        if self._reduction_errors:
            self._note_reduced_decoding()
        if not all(result.comparison.ok for result in report.results):
            self._explain_mismatch()

    def _choose_checker(
        self, repository: Path | None
    ) -> ResultChecker | StagedResultChecker | None:
        """Return what checks the model's results, and note what it cannot check."""
        spec, connection = self._spec, self._served.connection
        if spec.model is None:
            return None
        is_real_backend = not connection.is_local and connection.backend()[1] is None
        if not is_real_backend and any(
            stage.model and stage.model.accelerator for stage in spec.stages
        ):
            self.report.caveats.append("the network ran without TensorRT")
        file = stored_network(repository, spec) if repository else None
        if any(stage.model and is_plan(stage.model.path) for stage in spec.stages):
            reason = "ONNX Runtime cannot run a TensorRT plan"
        elif not file or not file.is_file():
            reason = "its file is not here; name the repository, as in `verify DIR --url`"
        elif spec.is_staged and repository:
            return StagedResultChecker(spec, repository, self._served)
        else:
            return ResultChecker(spec, spec.model, file, self._served)
        if connection.is_local or spec.is_staged:
            self.report.not_compared = reason
            return None
        self.report.caveats.append(f"the served model was not compared with its file: {reason}")
        return ResultChecker(spec, spec.model, None, self._served)

    def _run_case(self, case: Case) -> None:
        """Check one image's pixels and, if it shows a scene, the model's result for it."""
        report, case_spec = self.report, case.spec(self._spec)
        (prepared,) = self._executor.batch([case.file], case.fill, case.size)
        source = self._executor.source(case_spec, case.file)
        comparison = self._judge.compare(case, source, Output.of(prepared))
        if comparison is None:
            report.notes.append(f"Left out '{case.name}', on which {report.reference} fails.")
            return
        # The pixels' result stays in the report even if the model then fails on this image.
        report.results.append(Result(case.name, comparison))
        if source.size:
            data = self._executor.uploader.read(case.file)
            full_image = decode(data, self._spec.decode.exif_orientation).rgb
            errors = _content_errors(case_spec, full_image, prepared[tensors.PIXELS])
            self._reduction_errors.append(errors)
        if self._checker and comparison.shape_ok and case.is_scene:
            agreement = self._checker.check(case.file, source, prepared)
            report.results[-1] = Result(case.name, comparison, agreement)
            if agreement.unmatched or (agreement.matched and self._finds_something(case)):
                self._compared.append(case.name)

    def _finds_something(self, case: Case) -> bool:
        """Return whether the pipeline's result for this case is not empty.

        Text and staged results count as a match even if both sides are empty, which proves nothing.
        """
        if not self._spec.is_staged and self._served.contract.result != "text":
            return True
        (outputs,) = run_to_end(self._served.outputs_job({}), [case.file])
        return bool(outputs[tensors.COUNT].any())

    def _note_what_was_not_compared(self, photo_names: list[str]) -> None:
        """Record why a model's results were not compared on the user's photos, or on any."""
        report = self.report
        if self._checker is None:
            return
        compared = set(self._compared)
        if photo_names:
            # The user gave photos, so results for the built-in images are not enough.
            compared &= set(photo_names)
        if not compared and photo_names:
            report.not_compared = (
                "the model found nothing in your photos. If they show what it should find, its "
                "preprocessing is probably wrong: check the preset, or run `preproc-gen eval "
                "--search`. Otherwise add photos in which it finds something"
            )
        elif not compared:
            report.not_compared = (
                "it found nothing in the built-in images. Add photos with --images"
            )
        elif self._checker.unchecked:
            report.not_compared = (
                f"no region reached the stage '{min(self._checker.unchecked)}'. Add photos that "
                "have such a region with --images"
            )

    def _run_long_run(self) -> None:
        """Send many nearly equal images, singly and in batches, and report the worst as one case.

        This finds a reply that depends on an earlier request.
        """
        files, executor = long_run(self._spec), self._executor
        _log.debug("Checking a run of %d images", len(files))
        name = f"run of {len(files)} near sizes"

        def compare(file: bytes | np.ndarray, output: Output) -> Comparison:
            source = executor.source(self._spec, file)
            comparison = self._judge.compare(Case(name, file), source, output)
            if comparison is None:
                raise Refused(f"{self.report.reference} fails on it")
            return comparison

        try:
            single_outputs = [executor.run(file) for file in files]
            comparisons = list(map(compare, files, single_outputs))
            for index, outputs in enumerate(executor.batch(files)):
                batched_output = Output.of(outputs)
                if comparisons[index].ok and not batched_output.equals(single_outputs[index]):
                    comparisons[index] = compare(files[index], batched_output)
        except Refused as reason:
            self.report.failures[name] = str(reason)
            return
        wrong = [comparison for comparison in comparisons if not comparison.ok]
        if wrong:
            self.report.notes.append(
                f"{len(wrong)} of the run's {len(files)} images came back wrong."
            )
        if comparisons:
            worst = max(wrong or comparisons, key=lambda comparison: comparison.content_error or 0)
            self.report.results.append(Result(name, worst))

    def _note_reduced_decoding(self) -> None:
        worst_errors, mean_errors = zip(*self._reduction_errors, strict=True)
        self.report.caveats.append(
            f"decode.reduced is up to {max(worst_errors):.0f} grey levels from a whole decoding"
        )
        self.report.notes.append(
            "JPEGs were compared with OpenCV's own reduced decoding. They differ from a whole "
            f"decoding by {np.mean(mean_errors):.1f} grey levels on average. "
            "docs/reference/performance.md gives what that cost YOLOX-nano in mAP, and "
            "`preproc-gen eval` measures it for your model."
        )

    def _explain_mismatch(self) -> None:
        """Add the cause of wrong pixels: from the user's transform, or else as `audit` finds it."""
        report, spec = self.report, self._spec
        if self._judge.against:
            self._judge.explain(report)
        is_colour_photo = spec.takes_photos and spec.tensor_channels == 3 and not spec.decode.gray
        if report.fix or not is_colour_photo:
            return
        subject = Subject(
            spec.name,
            lambda image: self._executor.run(image).pixels,
            spec.input == "raw",
            library="preproc-gen",
        )
        try:
            observation = observe(subject)
            report.findings = diagnose(observation, spec, "the spec")
            add_pictures(observation, spec, report.findings, None)
        except (NotAPreprocessor, Refused) as problem:
            report.notes.append(f"The cause could not be diagnosed: {problem}")
            return
        if not report.findings:
            report.notes.append(
                "No setting explains the mismatch. Only the cases marked in the table differ."
            )


def _content_errors(spec: Spec, rgb: np.ndarray, pixels: np.ndarray) -> tuple[float, float]:
    """Return the worst and the mean error of the pixels in grey levels, without the padding."""
    expected = preprocess(spec, rgb)
    if expected.pixels.shape != pixels.shape:
        return 0.0, 0.0
    difference = to_levels(expected.pixels, spec.tensor) - to_levels(pixels, spec.tensor)
    errors = np.abs(difference)[expected.mask()]
    return float(errors.max()), float(errors.mean())
