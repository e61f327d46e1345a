"""DALI as an engine. DALI itself is imported only to build or run a graph."""

from collections.abc import Mapping, Sequence

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen import configs, tensors
from preproc_gen.engines.dali import serialized
from preproc_gen.engines.dali.stale_reads import first_release_has_them, stale_reads
from preproc_gen.engines.dali.warmup import add_warmup, warmup_files
from preproc_gen.engines.engine import Reader
from preproc_gen.errors import InputError
from preproc_gen.screening import screen_request
from preproc_gen.spec import signatures, targets
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec
from preproc_gen.spec.targets import installed_dali

GRAPH = "1/model.dali"
_NO_BOX, _OTHER_PIXELS = "it has no box filter", "at a tie it picks the neighbouring pixel"
_INEXACT = {
    "opencv_area": _NO_BOX,
    "opencv_area_linear": _NO_BOX,
    "opencv_nearest": _OTHER_PIXELS,
    "pillow_nearest": _OTHER_PIXELS,
}


class DaliInProcess:
    description = "DALI in this process"

    def __init__(self, spec: Spec, graph: bytes) -> None:
        from preproc_gen.engines.dali.runner import DALI_VERSION, Runner, gpu_available

        graph = serialized.for_dali(graph, DALI_VERSION)
        self.version = DALI_VERSION
        self.device = "gpu" if serialized.uses_gpu(graph) and gpu_available() else "cpu"
        if self.device == "cpu":
            graph = serialized.cpu_twin(graph)
        try:
            self._runner = Runner(graph, spec.serving.max_batch_size, 2)
        except RuntimeError as error:
            raise InputError(f"DALI cannot load model.dali. Generate it again. {error}") from error
        self._names = [output.name for output in signatures.preprocess_outputs(spec)]
        self._limits = upload_limits(spec) if spec.serving.guard else None
        self._has_lanes = any(
            each.name == tensors.LANE for each in serialized.declared_tensors(graph)[0]
        )

    def run(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> list[dict[str, np.ndarray]]:
        if self._limits:
            # Copies, as the guard mends files in place.
            images = [np.array(image) for image in inputs[tensors.IMAGE]]
            try:
                screen_request(self._limits, images, inputs.get(tensors.SIZE))
            except ValueError as refusal:
                raise RuntimeError(str(refusal)) from None
            inputs = {**inputs, tensors.IMAGE: images}
            if self._has_lanes:
                inputs[tensors.LANE] = [np.zeros(1, np.uint8)] * len(images)
        by_image = zip(*self._runner.run(inputs), strict=True)
        return [dict(zip(self._names, outputs, strict=False)) for outputs in by_image]


class DaliEngine:
    def lacks(self, spec: Spec) -> str | None:
        if spec.resize.filter in _INEXACT and spec.resize.mode != "none":
            return (
                f"DALI cannot come within 2 grey levels of {spec.resize.filter}: "
                f"{_INEXACT[spec.resize.filter]}"
            )
        missing = {
            f"the input '{spec.input}'": spec.axes != 2,
            f"{spec.source_channels} raw channels": spec.source_channels != 3,
            f"{spec.input_dtype} input": spec.input_dtype != "uint8",
            "decode.reduced": spec.decode.reduced,
            "model.normalize_beside": bool(signatures.levels(spec)),
        }
        return next(
            (f"The DALI engine does not offer {what}" for what in missing if missing[what]), None
        )

    def requirements(self) -> list[str]:
        return []

    def config(self, spec: Spec) -> pb.ModelConfig:
        serving = spec.serving
        # With varying shapes, only batches that Triton merges from single images are safe.
        single = -1 in spec.canvas and not serving.dynamic_batching
        config = configs.declare(
            # Behind a guard, NAME_preprocess is the ensemble of the two.
            (tensors.dali_model if serving.guard else tensors.preprocess_model)(spec.stem),
            1 if single else serving.max_batch_size,
            signatures.engine_inputs(spec),
            signatures.preprocess_outputs(spec),
        )
        config.backend = "dali"
        config.input[0].allow_ragged_batch = True
        configs.add_instances(config, serving.device, serving.instances)
        if serving.dynamic_batching:
            configs.merge_requests(config, serving.queue_delay_microseconds)
        else:
            # The backend turns dynamic batching on by itself, and without an NVIDIA driver it
            # fails every merged batch. This keeps requests apart.
            config.dynamic_batching.preferred_batch_size.append(1)
        target = targets.dali_version(serving.triton)
        config.parameters["num_threads"].string_value = str(serving.threads)
        config.parameters[tensors.DALI_PARAMETER].string_value = target
        if serving.warmup:
            add_warmup(config, spec)
        return config

    def files(self, spec: Spec) -> dict[str, bytes]:
        from preproc_gen.engines.dali.build import build_model

        samples = warmup_files(spec) if spec.serving.warmup else {}
        return {GRAPH: build_model(spec)} | {
            f"warmup/{name}": data for name, data in samples.items()
        }

    def open(self, spec: Spec, read: Reader) -> DaliInProcess:
        return DaliInProcess(spec, read(GRAPH))

    def cpu_twin(self, path: str, data: bytes) -> bytes:
        return serialized.cpu_twin(data) if path.endswith("model.dali") else data

    def known_faults(self, spec: Spec, read: Reader | None) -> list[str]:
        affected = stale_reads(read(GRAPH)) if read else first_release_has_them(spec)
        fault = (
            "its DALI graph reshapes after a conditional, so that an image may get wrong pixels, "
            "even those of an earlier request"
        )
        return [fault] if affected else []

    def warnings(self, config: pb.ModelConfig) -> list[str]:
        if config.backend != "dali" or configs.runs_on_gpu(config):
            return []
        found = []
        if config.max_batch_size > 1 and list(config.dynamic_batching.preferred_batch_size) != [1]:
            found.append(
                "merges requests, which NVIDIA's backend fails on a host with no NVIDIA driver. "
                "There, set serving.dynamic_batching=false or, in a config of your own, "
                "dynamic_batching { preferred_batch_size: [1] }"
            )
        if config.model_warmup:
            found.append(
                "has a warm-up, with which NVIDIA's backend does not load on a host with no "
                "NVIDIA driver. There, set serving.warmup=false, or remove model_warmup"
            )
        return found

    def versions(self, spec: Spec) -> dict[str, str]:
        return {
            "generating_dali": installed_dali() or "none",
            "target_dali": targets.dali_version(spec.serving.triton),
        }
