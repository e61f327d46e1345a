"""DALI as an engine. DALI itself is imported only to build or run a graph."""

from collections.abc import Collection, Mapping
from functools import cache, partial

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.engines.dali import serialized
from preproc_gen.build.engines.dali.inputs import graph_inputs
from preproc_gen.build.engines.dali.stale_reads import stale_reads
from preproc_gen.build.engines.dali.warmup import add_warmup, warmup_files
from preproc_gen.build.engines.engine import Executed, Reader
from preproc_gen.build.step import Step, by_name
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.runtime.operation import Run, Tensors
from preproc_gen.spec import signatures, targets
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


def open_graph(config: pb.ModelConfig, read: Reader) -> Run:
    """Under this environment's DALI, and as its CPU twin where there is no GPU."""
    from preproc_gen.build.engines.dali.runner import DALI_VERSION, Runner, gpu_available

    graph = serialized.for_dali(read(GRAPH), DALI_VERSION)
    if not (serialized.uses_gpu(graph) and gpu_available()):
        graph = serialized.cpu_twin(graph)
    try:
        runner = Runner(graph, config.max_batch_size, 2)
    except RuntimeError as error:
        raise InputError(f"DALI cannot load model.dali. Generate it again. {error}") from error

    def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        batches = runner.views({name: list(rows) for name, rows in inputs.items()})
        return {
            each.name: np.stack(rows) for each, rows in zip(config.output, batches, strict=True)
        }

    return run


class DaliEngine:
    def describe(self, spec: Spec) -> str:
        return f"DALI {targets.dali_version(spec.serving.triton)}"

    def hints(self, spec: Spec) -> list[str]:
        if spec.serving.device == "gpu":
            return []
        return ["On a CPU, --engine python is faster, with the same spec and tensors."]

    def loads_in(self, spec: Spec, tag: str) -> bool:
        first = targets.FIRST_DALI_2_TAG
        return (spec.serving.triton < first) == (tag < first)

    def serving(self, spec: Spec) -> dict[str, object]:
        gpu = spec.serving.device == "gpu"
        # NVIDIA advises one instance for each GPU. On a CPU, a second overlaps the copies.
        values = spec.serving.where_open(
            instances=1 if gpu else 2, dynamic_batching=gpu, guard=True
        )
        # DALI crashes on some files and misreads others, and only the guard keeps those from it.
        # It also hands a fused network its threshold, since DALI can have no optional input.
        needs_guard = spec.input == "encoded" or (spec.model and spec.model.fuse)
        return values | ({"guard": True} if needs_guard else {})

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
            "pad.to_square": spec.pad.to_square,
            "model.normalize_beside": bool(spec.model and spec.model.normalize_beside),
        }
        return next(
            (f"The DALI engine does not offer {what}" for what in missing if missing[what]), None
        )

    def requirements(self) -> list[str]:
        return []

    def step(self, spec: Spec) -> Step:
        config, files = self._config(spec), cache(partial(self._files, spec))
        input_tensors, output_tensors = (
            by_name(graph_inputs(spec)),
            by_name(signatures.engine_outputs(spec)),
        )
        return Step(
            config,
            input_tensors,
            output_tensors,
            files,
            lambda host: open_graph(config, files().__getitem__),
            config.max_batch_size,
        )

    def _config(self, spec: Spec) -> pb.ModelConfig:
        serving = spec.serving
        # With varying shapes, only batches that Triton merges from single images are safe.
        single = -1 in spec.canvas and not serving.dynamic_batching
        config = configs.declare(
            # Behind a guard, NAME_preprocess is the ensemble of the two.
            (tensors.dali_model if serving.guard else tensors.preprocess_model)(spec.stem),
            1 if single else serving.max_batch_size,
            graph_inputs(spec),
            signatures.engine_outputs(spec),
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

    def _files(self, spec: Spec) -> dict[str, bytes]:
        from preproc_gen.build.engines.dali.build import build_model

        samples = warmup_files(spec) if spec.serving.warmup else {}
        return {GRAPH: build_model(spec)} | {
            f"warmup/{name}": data for name, data in samples.items()
        }

    def executed_here(self, spec: Spec) -> Executed:
        from preproc_gen.build.engines.dali.runner import DALI_VERSION, gpu_available

        device = spec.serving.device if gpu_available() else "cpu"
        target, is_twin = targets.dali_version(spec.serving.triton), device != spec.serving.device
        return Executed("DALI in this process", device, DALI_VERSION, target, is_twin)

    def cpu_twin(self, path: str, data: bytes) -> bytes:
        return serialized.cpu_twin(data) if path.endswith("model.dali") else data

    def known_faults(self, spec: Spec, read: Reader) -> list[str]:
        affected = stale_reads(read(GRAPH))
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
