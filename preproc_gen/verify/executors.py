"""The places where a pipeline can run: this process, or a server."""

from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from model_repo_templates.guard.headers import Refused
from preproc_gen import tensors
from preproc_gen.client import Client, ImageError, extras
from preproc_gen.client.connection import Connection, RequestFailed
from preproc_gen.client.uploads import ImageInput, Uploader
from preproc_gen.errors import InputError
from preproc_gen.graph import serialized
from preproc_gen.reference.geometry import Layout
from preproc_gen.reference.pixels import to_levels
from preproc_gen.spec import targets
from preproc_gen.spec.model import Spec
from preproc_gen.spec.signatures import preprocess_outputs
from preproc_gen.verify.comparison import Output


@dataclass(frozen=True)
class Executed:
    """What really ran."""

    backend: str
    device: str
    # None where the server does not tell.
    dali_version: str | None
    target_dali_version: str
    cpu_twin: bool = False
    server_version: str | None = None


class Executor(Protocol):
    executed: Executed

    def run(self, image: ImageInput, fill: Any = None, size: Any = None) -> Output:
        """Raises Refused for an image that the pipeline does not take."""


class InProcess:
    """A model.dali under this environment's DALI."""

    def __init__(self, model: bytes, spec: Spec) -> None:
        from preproc_gen.graph.runner import DALI_VERSION, Runner, gpu_available

        model = serialized.for_dali(model, DALI_VERSION)
        for_gpu = serialized.uses_gpu(model)
        twin = for_gpu and not gpu_available()
        try:
            self._runner = Runner(serialized.cpu_twin(model) if twin else model, 1, 2)
        except RuntimeError as error:
            raise InputError(f"DALI cannot load model.dali. Generate it again. {error}") from error
        self._settings = spec.model_dump(mode="json")
        self._uploader = Uploader.for_spec(self._settings)
        self._names = [output.name for output in preprocess_outputs(spec)]
        device = "gpu" if for_gpu and not twin else "cpu"
        target = targets.dali_version(spec.serving.triton)
        self.executed = Executed("DALI in this process", device, DALI_VERSION, target, twin)

    def outputs(
        self, image: ImageInput, fill: Any = None, size: Any = None
    ) -> dict[str, np.ndarray]:
        inputs = extras.checked(self._settings, {tensors.FILL: fill, tensors.SIZE: size})
        sample = self._uploader.prepare(image)
        try:
            return self._outputs(inputs | {tensors.IMAGE: sample})
        except Refused:
            # As the SDK does with a file that the server cannot decode.
            return self._outputs(inputs | {tensors.IMAGE: self._uploader.converted(sample)})

    def _outputs(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            batches = self._runner.run({name: [value] for name, value in inputs.items()})
        except RuntimeError as error:
            failure = RequestFailed("model.dali", str(error))
            raise (Refused(failure.refusal) if failure.refusal else failure) from error
        return {name: batch[0] for name, batch in zip(self._names, batches, strict=False)}

    def run(self, image: ImageInput, fill: Any = None, size: Any = None) -> Output:
        outputs = self.outputs(image, fill, size)
        geometry = tuple(np.ravel(outputs.get(tensors.GEOMETRY, ())).tolist())
        return Output(outputs[tensors.PIXELS], geometry, outputs.get(tensors.MASK))


def network_view(spec: Spec, image: Path) -> tuple[np.ndarray, Layout]:
    """What the spec's graph makes of an image, in grey levels."""
    from preproc_gen.graph.build import build_model

    try:
        output = InProcess(build_model(spec), spec).run(image)
    except Refused as reason:
        raise ImageError(0, str(image), str(reason)) from reason
    return to_levels(output.pixels, spec.tensor), Layout(*output.geometry)


class Served:
    def __init__(self, client: Client, connection: Connection, spec: Spec, twin: bool) -> None:
        self.client = client
        groups = connection.config(tensors.preprocess_model(spec.name)).instance_group
        on_gpu = any(group.kind == pb.ModelInstanceGroup.KIND_GPU for group in groups)
        backend, dali_version = connection.backend()
        self.executed = Executed(
            backend,
            "gpu" if on_gpu else "cpu",
            dali_version,
            targets.dali_version(spec.serving.triton),
            twin or (spec.serving.device == "gpu" and not on_gpu),
            connection.server.version,
        )

    def run(self, image: ImageInput, fill: Any = None, size: Any = None) -> Output:
        (result,) = self.client.iter_preprocess([image], fill=fill, size=size)
        if isinstance(result, ImageError):
            raise Refused(result.reason)
        return Output(result.pixels, astuple(result.geometry)[:8], result.mask)
