"""A whole verification."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

from model_repo_templates.guard.headers import Refused
from preproc_gen import tensors
from preproc_gen.audit.diagnosis import add_pictures, diagnose
from preproc_gen.audit.observation import observe
from preproc_gen.audit.subject import NotAPreprocessor, Subject
from preproc_gen.client import Client, ImageError
from preproc_gen.client.connection import Connection
from preproc_gen.client.uploads import Uploader
from preproc_gen.network.reading import is_plan
from preproc_gen.reference.decode import Decoded, decode
from preproc_gen.reference.pixels import preprocess
from preproc_gen.repository.manifest import find_manifest, graph_path
from preproc_gen.server.local import LocalServer
from preproc_gen.server.twin import write_cpu_twin
from preproc_gen.spec.files import read_bytes
from preproc_gen.spec.loading import stored_spec
from preproc_gen.spec.model import Spec
from preproc_gen.verify.cases import Case, built_in_cases
from preproc_gen.verify.comparison import compare
from preproc_gen.verify.detections import Agreement, LocalNetwork, whole_image
from preproc_gen.verify.executors import Executor, InProcess, Served
from preproc_gen.verify.report import Report, Result


def verify_files(repository: Path, name: str | None, images: Sequence[Path], serve: bool) -> Report:
    manifest = find_manifest(repository, name)
    spec = manifest.spec
    if not serve:
        model = read_bytes(repository / graph_path(spec.name))
        report = _verify(spec, InProcess(model, spec), images, repository)
    else:
        with ExitStack() as stack:
            served, twin = repository, spec.serving.device == "gpu"
            if twin:
                served = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                write_cpu_twin(
                    repository, {path.partition("/")[0] for path in manifest.files}, served
                )
            url = stack.enter_context(LocalServer(served)).url
            report = verify_url(url, spec.name, images, repository, {}, twin)
    if edited := manifest.edited(repository):
        advice = "" if serve else " Only --serve checks configs and Python models."
        report.notes.append(f"Changed since it was generated: {', '.join(edited)}.{advice}")
    return report


def verify_url(
    url: str,
    name: str,
    images: Sequence[Path],
    repository: Path,
    options: Mapping[str, Any],
    twin: bool = False,
) -> Report:
    with Client(url, name, **options) as client, closing(Connection(url, **options)) as connection:
        spec = stored_spec(client.spec, f"'{name}' at {url}")
        return _verify(spec, Served(client, connection, spec, twin), images, repository)


def _verify(spec: Spec, executor: Executor, images: Sequence[Path], repository: Path) -> Report:
    report = Report(spec.name, executor.executed)
    network = _local_network(spec, repository, report.notes)
    reader = Uploader.for_spec(spec.model_dump())
    for case in chain(built_in_cases(spec), (Case(str(path), path) for path in images)):
        try:
            output = executor.run(case.file, case.fill, case.size)
            image = decode(reader.read(case.file), spec.decode.exif_orientation)
        except (Refused, OSError) as problem:
            report.failures[case.name] = str(problem)
            continue
        comparison = compare(case.spec(spec), image, output, executor.executed.device == "gpu")
        agreement = None
        # Noise holds no objects, so only photos test the answers.
        if network and comparison.shape_ok and (image.is_jpeg or isinstance(case.file, Path)):
            agreement = _agreement(network, executor, spec, case, image)
        report.results.append(Result(case.name, comparison, agreement))
    if network and not any(each.detections and each.detections.matched for each in report.results):
        report.notes.append("No detections were there to compare. Add photos with --images.")
    if not all(result.comparison.ok for result in report.results):
        _add_diagnosis(report, spec, executor)
    return report


def _local_network(spec: Spec, repository: Path, notes: list[str]) -> LocalNetwork | None:
    if spec.model is None:
        return None
    path = repository / tensors.network_model(spec.name) / "1" / "model.onnx"
    if not spec.decoder:
        reason = "it has no decoder"
    elif is_plan(spec.model.path):
        reason = "ONNX Runtime cannot run a TensorRT plan"
    elif not path.is_file():
        reason = f"{path} is not there to run locally"
    else:
        return LocalNetwork(path, spec, spec.model)
    notes.append(f"The model's answers were not compared: {reason}.")
    return None


def _agreement(
    network: LocalNetwork, executor: Executor, spec: Spec, case: Case, image: Decoded
) -> Agreement:
    expected = network.answer(network.reference_inputs(preprocess(spec, image.rgb)))
    if isinstance(executor, InProcess):
        return network.agreement(expected, network.answer(executor.outputs(case.file)))
    assert isinstance(executor, Served)
    try:
        if spec.decoder == "classifier":
            (top,) = executor.client.classify([case.file])
            return network.agreement(expected, whole_image(top.scores, top.classes))
        (found,) = executor.client.detect([case.file], score_threshold=network.threshold)
    except ImageError:
        return Agreement(0, max(len(expected[1]), 1))
    return network.agreement(expected, (found.boxes, found.scores, found.classes))


def _add_diagnosis(report: Report, spec: Spec, executor: Executor) -> None:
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
