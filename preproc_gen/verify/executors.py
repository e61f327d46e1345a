"""The places where a pipeline's preprocessing can run: this process, or a server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen import configs, tensors
from preproc_gen.client import ImageError
from preproc_gen.client.arrays import NPY_MAGIC
from preproc_gen.client.client import run_job
from preproc_gen.client.connection import RequestFailed
from preproc_gen.client.contract import Contract
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.client.options import Options
from preproc_gen.client.transport import Tensors
from preproc_gen.client.uploads import ImageInput, Uploader
from preproc_gen.engines.engine import Reader
from preproc_gen.engines.registry import engine_for
from preproc_gen.graph.contract import contract_of
from preproc_gen.graph.steps import ensembles_of
from preproc_gen.headers import Refused
from preproc_gen.reference.decode import Decoded, decode_for
from preproc_gen.reference.pixels import to_levels
from preproc_gen.spec.model import Spec
from preproc_gen.verify.comparison import Output


@dataclass(frozen=True)
class Executed:
    """What really ran."""

    backend: str
    device: str
    # None where the server does not tell.
    dali_version: str | None
    # None under the Python engine.
    target_dali_version: str | None
    cpu_twin: bool = False
    server_version: str | None = None


class Executor:
    """The preprocessing, behind the SDK's own handling of uploads."""

    def __init__(self, contract: Contract, infer: Callable[[Tensors], Tensors], executed: Executed):
        self.executed = executed
        self.uploader = Uploader.of(contract)
        self._contract = replace(contract, exact_batch=False, batched_outputs=True)
        self._infer = infer

    def batch(
        self, images: Sequence[ImageInput], fill: Any = None, size: Any = None
    ) -> list[Tensors]:
        """In as few requests as may hold them. Raises Refused for an image that is not taken."""
        options = Options(self._contract, {tensors.FILL: fill, tensors.SIZE: size})
        job = Job(self._contract, self.uploader, options, self._infer, lambda outputs, _: outputs)
        return answered(job, images)

    def source(self, spec: Spec, image: ImageInput) -> Decoded:
        """What the reference starts from."""
        values = self.uploader.pixels(image)
        data = self.uploader.read(image) if values is None else b""
        if data.startswith(NPY_MAGIC):
            values = self.uploader.form.checked(self.uploader.form.from_npy(data))
        if values is None:
            return decode_for(spec, data)
        return Decoded(np.broadcast_to(values, (*values.shape[:-1], spec.source_channels)).copy())

    def run(self, image: ImageInput, fill: Any = None, size: Any = None) -> Output:
        return Output.of(self.batch([image], fill, size)[0])


def answered(job: Job[Tensors], images: Sequence[ImageInput]) -> list[Tensors]:
    found = []
    for result in run_job(job, images):
        if isinstance(result, ImageError):
            raise Refused(result.reason)
        found.append(result)
    return found


def _target_dali(spec: Spec) -> str | None:
    return engine_for(spec).versions(spec).get("target_dali")


def in_process(spec: Spec, read: Reader | None = None) -> Executor:
    """The given files under this environment's libraries; without any, newly built ones."""
    engine = engine_for(spec)
    model = engine.open(spec, read or engine.files(spec).__getitem__)

    def infer(inputs: Tensors) -> Tensors:
        try:
            by_image = model.run({name: list(rows) for name, rows in inputs.items()})
            return {name: np.stack([each[name] for each in by_image]) for name in by_image[0]}
        except (RuntimeError, ValueError) as error:
            raise RequestFailed(tensors.preprocess_model(spec.stem), str(error)) from error

    contract = replace(contract_of(spec, ensembles_of(spec)[spec.ensemble]), merges_requests=False)
    if -1 not in spec.extent:
        contract = replace(contract, batch_size=spec.serving.max_batch_size)
    target = _target_dali(spec)
    twin = bool(target) and spec.serving.device != model.device
    return Executor(
        contract, infer, Executed(model.description, model.device, model.version, target, twin)
    )


def on_server(served: ServedPipeline, spec: Spec) -> Executor:
    connection = served.connection
    config = connection.config(tensors.preprocess_model(spec.stem))
    if steps := config.ensemble_scheduling.step:
        config = connection.config(steps[-1].model_name)
    on_gpu = configs.runs_on_gpu(config)
    target = _target_dali(spec)
    backend, dali_version = connection.backend() if target else ("the Python engine", None)
    executed = Executed(
        backend,
        "gpu" if on_gpu else "cpu",
        dali_version,
        target,
        bool(target) and spec.serving.device == "gpu" and not on_gpu,
        connection.server_version,
    )
    return Executor(served.contract, served.preprocessing({}).infer, executed)


def network_view(spec: Spec, image: Path) -> tuple[np.ndarray, tuple[int, ...]]:
    """What the spec's engine makes of an image, in its own units, and its geometry."""
    try:
        output = in_process(spec).run(image)
    except Refused as reason:
        raise ImageError(0, str(image), str(reason)) from reason
    return to_levels(output.pixels, spec.tensor), output.geometry
