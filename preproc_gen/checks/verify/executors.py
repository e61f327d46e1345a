"""This module runs a pipeline's preprocessing alone, in this process or on a server."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.build.engines.engine import Executed
from preproc_gen.build.engines.registry import engine_for
from preproc_gen.checks.verify.comparison import Output
from preproc_gen.client import ImageError
from preproc_gen.client.arrays import NPY_MAGIC
from preproc_gen.client.client import run_job
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.client.uploads import ImageInput, Uploader
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.transport import Tensors
from preproc_gen.reference.decode import Decoded, decode_for
from preproc_gen.reference.pixels import to_levels
from preproc_gen.runtime.refusals import Refused
from preproc_gen.serving.in_process.transport import open_spec
from preproc_gen.spec.model import Spec


class Executor:
    """Sends images to the preprocessing, with the SDK's own handling of uploads."""

    def __init__(self, served: ServedPipeline, spec: Spec) -> None:
        is_local = served.connection.is_local
        self.executed = (
            engine_for(spec).executed_here(spec) if is_local else _on_server(served, spec)
        )
        self._served = served
        self.uploader = Uploader.of(served.contract)

    def batch(
        self, images: Sequence[ImageInput], fill: Any = None, size: Any = None
    ) -> list[Tensors]:
        """Return each image's outputs, in as few requests as possible. Raises Refused."""
        job: Job = self._served.preprocessing_job({tensors.FILL: fill, tensors.SIZE: size})
        return run_to_end(replace(job, result=lambda outputs, _: outputs), images)

    def source(self, spec: Spec, image: ImageInput) -> Decoded:
        """Return the pixels that the reference starts from, decoded by the reference itself."""
        values = self.uploader.pixels(image)
        data = self.uploader.read(image) if values is None else b""
        if data.startswith(NPY_MAGIC):
            values = self.uploader.form.checked(self.uploader.form.from_npy(data))
        if values is None:
            return decode_for(spec, data)
        return Decoded(np.broadcast_to(values, (*values.shape[:-1], spec.source_channels)).copy())

    def run(self, image: ImageInput, fill: Any = None, size: Any = None) -> Output:
        """Return the preprocessing's output for one image."""
        return Output.of(self.batch([image], fill, size)[0])


def run_to_end(job: Job[Tensors], images: Sequence[ImageInput]) -> list[Tensors]:
    """Run a job, and return each image's outputs. Raises Refused for the first bad image."""
    outputs = []
    for result in run_job(job, images):
        if isinstance(result, ImageError):
            raise Refused(result.reason)
        outputs.append(result)
    return outputs


def in_process(spec: Spec) -> Executor:
    """Return an executor for a spec, with no files and no server."""
    return Executor(open_spec(spec).pipeline(), spec)


def _on_server(served: ServedPipeline, spec: Spec) -> Executed:
    """Describe the backend and the device that a server preprocesses with."""
    connection = served.connection
    config = connection.config(tensors.preprocess_model(spec.stem))
    if spec.is_staged:
        config = connection.config(served.contract.calls[0])
    elif steps := config.ensemble_scheduling.step:
        # The engine comes after the guard.
        config = connection.config(steps[1].model_name)
    on_gpu = configs.runs_on_gpu(config) and spec.preprocesses_on_gpu
    target = engine_for(spec).versions(spec).get("target_dali")
    backend, dali_version = connection.backend() if target else ("the Python engine", None)
    is_cpu_copy = bool(target) and spec.serving.device == "gpu" and not on_gpu
    device = "gpu" if on_gpu else "cpu"
    return Executed(backend, device, dali_version, target, is_cpu_copy, connection.server_version)


def network_view(spec: Spec, image: Path) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the canvas that the engine makes of an image, in grey levels, and its geometry."""
    try:
        output = in_process(spec).run(image)
    except Refused as reason:
        raise ImageError(0, str(image), str(reason)) from reason
    return to_levels(output.pixels, spec.tensor), output.geometry
