"""This module runs `tune`, and writes the settings that it chose."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from preproc_gen.build.repository.container import needs_gpu
from preproc_gen.build.repository.pipeline_lock import pipeline_lock
from preproc_gen.build.repository.writing import write_files, write_next_version, write_pipeline
from preproc_gen.client.folders import find_images
from preproc_gen.performance.bench.workloads import workloads
from preproc_gen.performance.tuning.candidates import Choice, candidates, with_choice
from preproc_gen.performance.tuning.report import Tuning
from preproc_gen.performance.tuning.trials import Trials
from preproc_gen.protocol import configs
from preproc_gen.protocol.errors import InputError, SetupError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.resolve.cores import machine_cores
from preproc_gen.resolve.stages import resolve_pipeline_again
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.spec.model import Spec


def _empty_server(stack: ExitStack) -> tuple[Path, str]:
    """Start a local server under model control, and return its repository and its url."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    # A local server refuses an empty repository, so this one gets a model that does nothing.
    nothing = [Signature("nothing", "uint8", (1,))]
    config = configs.declare("nothing", 0, nothing, nothing)
    config.backend = "python"
    code = b"class TritonPythonModel:\n    def execute(self, requests): ...\n"
    write_files(
        folder, {f"nothing/{configs.CONFIG}": configs.as_text(config), "nothing/1/model.py": code}
    )
    return folder, stack.enter_context(LocalServer(folder, model_control=True)).url


def tune(
    repository: Path,
    spec: Spec,
    images: Sequence[Path],
    url: str | None,
    connection: Mapping[str, Any],
    cores: int | None,
    budget: float,
    p99_ms: float | None,
) -> Tuning:
    """Measure the candidate settings, on the server at `url` or else on a local one."""
    cores = cores or machine_cores()
    if spec.input not in ("encoded", "raw") or not spec.takes_photos:
        raise InputError(
            f"tune can send only photos, but '{spec.name}' takes {spec.input} input of another "
            "kind. Set its instances with `generate --cores` instead."
        )
    if needs_gpu(spec) and not url:
        raise SetupError(
            f"'{spec.name}' needs a GPU, and tune's own server has none. Serve the pipeline under "
            "model control, and give --url."
        )
    image_sets = workloads(find_images(images), None)
    # The user's images are one workload. Without them, the second standard size is 1280x720.
    files = image_sets[0].files if images else image_sets[1].files
    choices = candidates(spec, cores)
    concurrencies = [1, 4, 16, 64] if needs_gpu(spec) else sorted({1, cores, 2 * cores, 4 * cores})
    with ExitStack() as stack:
        if url:
            stack.enter_context(pipeline_lock(repository, spec.name))
            folder = repository
        else:
            folder, url = _empty_server(stack)
        trials = Trials(
            resolve_pipeline_again(spec, repository), folder, url, connection, files, concurrencies
        )
        points = trials.run(choices, budget)
    tried = [point.settings for point in points]
    return Tuning(points, [choice for choice in choices if choice not in tried], p99_ms)


def write_choice(repository: Path, spec: Spec, choice: Choice) -> tuple[Spec, list[str]]:
    """Regenerate the pipeline with these settings, and return its spec and notes for the user.

    A pipeline that has versions gets a new one, because servers may be running the present one.
    """
    resolved = resolve_pipeline_again(with_choice(spec, choice), repository)
    if spec.version:
        unnumbered = resolved.spec.model_copy(update={"version": None})
        written, notes = write_next_version(unnumbered, repository, resolved.network, force=False)
        return written, [*notes, f"Wrote version {written.version}. `deploy` makes it live."]
    notes = write_pipeline(resolved.spec, repository, resolved.network)
    return resolved.spec, [*notes, f"Regenerated '{spec.name}'. Restart any server that runs it."]
