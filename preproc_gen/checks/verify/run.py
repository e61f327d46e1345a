"""This module runs `verify` on a repository's files, on a server that it starts, or on a URL."""

import base64
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.build.repository.manifest import Manifest, find_manifest, manifest_names
from preproc_gen.checks.training.transform import Transform
from preproc_gen.checks.verify import executors, integrity
from preproc_gen.checks.verify.case_runner import CaseRunner
from preproc_gen.checks.verify.cases import long_run
from preproc_gen.checks.verify.integrity import Problem
from preproc_gen.checks.verify.report import Verification
from preproc_gen.client.connection import RequestFailed
from preproc_gen.client.core import ServedPipeline
from preproc_gen.protocol import tensors
from preproc_gen.protocol.transport import Tensors
from preproc_gen.runtime.refusals import Refused
from preproc_gen.serving.in_process.transport import open_repository
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.twin import write_cpu_twin
from preproc_gen.spec.migrations import stored_spec
from preproc_gen.spec.model import Spec


def verify_files(
    repository: Path, name: str | None, images: Sequence[Path], against: Transform | None = None
) -> Verification:
    """Verify a pipeline by running its files in this process."""
    manifest = find_manifest(repository, name)
    spec = manifest.spec
    with closing(open_repository(repository, spec.ensemble).pipeline()) as served:
        runner = CaseRunner(spec, served, against)
        report = runner.report
        _check_files(report, repository, manifest, on_triton=False)
        can_run = not any(problem.cause in ("missing", "version") for problem in report.problems)
        if can_run:
            runner.run(images, repository)
    return report


def verify_serving(
    repository: Path,
    name: str | None,
    images: Sequence[Path],
    start_timeout: float,
    against: Transform | None = None,
) -> Verification:
    """Verify a pipeline on a local Triton. A GPU pipeline is served as a copy for the CPU."""
    manifest = find_manifest(repository, name)
    with ExitStack() as stack:
        served_folder = repository
        if manifest.spec.serving.device == "gpu":
            served_folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            write_cpu_twin(repository, manifest, served_folder)
        server = stack.enter_context(LocalServer(served_folder, start_timeout=start_timeout))
        return verify_url(server.url, manifest.spec.ensemble, images, repository, {}, against)


def verify_url(
    url: str,
    name: str | None,
    images: Sequence[Path],
    repository: Path,
    connection_options: Mapping[str, Any],
    against: Transform | None = None,
) -> Verification:
    """Verify a pipeline on a running server, and compare it with the repository if that has it."""
    with closing(ServedPipeline(url, name, **connection_options)) as served:
        spec = stored_spec(served.spec, f"'{served.requested_name}' at {url}")
        spec = spec.model_copy(update={"version": served.contract.release})
        runner = CaseRunner(spec, served, against)
        report = runner.report
        report.problems += integrity.on_server(served, spec)
        stale_server = None
        if manifest := _manifest_of(spec, repository):
            if stale_server := integrity.staleness(served, spec, repository, manifest):
                report.problems.append(stale_server)
            _check_files(report, repository, manifest, on_triton=True)
        runner.run(images, None if stale_server else repository)
        if spec.serving.base64:
            _check_base64(report, spec, served)
        return report


def _manifest_of(spec: Spec, repository: Path) -> Manifest | None:
    """Return the repository's manifest for a served spec, if it has one."""
    # The server may have started before its pipeline had versions.
    for name in (spec.ensemble, tensors.versioned(spec.name, spec.version or 1)):
        if name in manifest_names(repository):
            return find_manifest(repository, name)
    return None


def _check_files(
    report: Verification, repository: Path, manifest: Manifest, on_triton: bool
) -> None:
    report.problems += integrity.in_repository(repository, manifest, on_triton)
    if edited := manifest.edited(repository):
        report.notes.append(f"Changed since it was generated: {', '.join(edited)}.")


def _check_base64(report: Verification, spec: Spec, served: ServedPipeline) -> None:
    """Check that NAME_base64 gives the same result as NAME."""
    name = tensors.base64_ensemble(spec.ensemble)

    def infer_base64(inputs: Tensors) -> Tensors:
        texts = [[base64.b64encode(file)] for file in inputs[tensors.IMAGE]]
        return served.connection.infer(name, inputs | {tensors.IMAGE: np.array(texts, object)})

    job, files = served.outputs_job({}), long_run(spec)[:1]
    try:
        (expected,) = executors.run_to_end(job, files)
        (actual,) = executors.run_to_end(replace(job, infer=infer_base64), files)
        agrees = all(_is_same(values, expected.get(key)) for key, values in actual.items())
    except (Refused, RequestFailed):
        agrees = False
    if not agrees:
        message = f"'{name}' gives other results than '{spec.name}'. Regenerate the pipeline."
        report.problems.append(Problem("base64", message))


def _is_same(actual: np.ndarray, expected: np.ndarray | None) -> bool:
    if expected is None:
        return False
    if actual.size == 0:
        # For an empty result NAME has one row of padding, and NAME_base64 has no row. The `count`
        # output, which is compared too, shows whether both are empty.
        return True
    if actual.shape != expected.shape:
        return False
    if actual.dtype.kind == "f":
        return np.allclose(actual, expected, rtol=1e-3, atol=1e-3)
    return np.array_equal(actual, expected)
