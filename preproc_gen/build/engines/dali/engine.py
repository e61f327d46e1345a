"""This module implements the DALI engine.

Importing DALI is slow, so only the functions that build or run a graph import it.
"""

from collections.abc import Collection, Mapping
from functools import cache, partial

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.engines.dali import serialized
from preproc_gen.build.engines.dali.inputs import graph_inputs
from preproc_gen.build.engines.dali.stale_reads import stale_reads
from preproc_gen.build.engines.dali.warmup import add_warmup, warmup_files
from preproc_gen.build.engines.engine import Executed, ReadFile
from preproc_gen.build.step import Step, by_name
from preproc_gen.protocol import configs, tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.runtime.operation import Run, Tensors
from preproc_gen.spec import signatures, targets
from preproc_gen.spec.model import Spec
from preproc_gen.spec.targets import installed_dali

GRAPH = "1/model.dali"
# The filters that DALI cannot reproduce, with the reason.
_UNSUPPORTED_FILTERS = {
    "opencv_area": "it has no box filter",
    "opencv_area_linear": "it has no box filter",
    "opencv_nearest": "at a tie it picks the neighbouring pixel",
    "pillow_nearest": "at a tie it picks the neighbouring pixel",
}


def open_graph(config: pb.ModelConfig, read: ReadFile) -> Run:
    """Load a model.dali into the installed DALI. Without a GPU, it runs on the CPU."""
    from preproc_gen.build.engines.dali.runner import DALI_VERSION, Runner, gpu_available

    graph = serialized.for_dali(read(GRAPH), DALI_VERSION)
    if not (serialized.uses_gpu(graph) and gpu_available()):
        graph = serialized.cpu_twin(graph)
    try:
        runner = Runner(graph, config.max_batch_size, threads=2)
    except RuntimeError as error:
        raise InputError(f"DALI cannot load model.dali. Generate it again. {error}") from error

    def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        batches = runner.views({name: list(rows) for name, rows in inputs.items()})
        return {
            output.name: np.stack(rows) for output, rows in zip(config.output, batches, strict=True)
        }

    return run


def _unsupported_feature(spec: Spec) -> str | None:
    """Return the first feature of the spec that only the Python engine has."""
    if spec.axes != 2:
        return f"the input '{spec.input}'"
    if spec.source_channels != 3:
        return f"{spec.source_channels} raw channels"
    if spec.input_dtype != "uint8":
        return f"{spec.input_dtype} input"
    if spec.decode.reduced:
        return "decode.reduced"
    if spec.pad.to_square:
        return "pad.to_square"
    if spec.model and spec.model.normalize_beside:
        return "model.normalize_beside"
    return None


class DaliEngine:
    """Preprocesses with a DALI graph, on a CPU or a GPU. `Engine` documents the methods."""

    def describe(self, spec: Spec) -> str:
        return f"DALI {targets.dali_version(spec.serving.triton)}"

    def hints(self, spec: Spec) -> list[str]:
        if spec.serving.device == "gpu":
            return []
        return ["On a CPU, --engine python is faster."]

    def loads_in(self, spec: Spec, tag: str) -> bool:
        # DALI 2 renamed some operators, so a graph loads only within its major version.
        first_dali_2 = targets.FIRST_DALI_2_TAG
        return (spec.serving.triton < first_dali_2) == (tag < first_dali_2)

    def serving(self, spec: Spec) -> dict[str, object]:
        values = spec.serving.only_unset(dynamic_batching=spec.serving.device == "gpu", guard=True)
        # DALI crashes on some files and misreads others, and only the guard keeps those from it.
        if spec.input == "encoded":
            values["guard"] = True
        return values

    def unsupported_reason(self, spec: Spec) -> str | None:
        if spec.resize.filter in _UNSUPPORTED_FILTERS and spec.resize.mode != "none":
            return (
                f"DALI cannot come within 2 grey levels of {spec.resize.filter}: "
                f"{_UNSUPPORTED_FILTERS[spec.resize.filter]}"
            )
        feature = _unsupported_feature(spec)
        return f"The DALI engine does not offer {feature}" if feature else None

    def requirements(self) -> list[str]:
        return []

    def step(self, spec: Spec) -> Step:
        config = self._config(spec)
        # Building the graph imports DALI, so it happens only when the files are first needed.
        files = cache(partial(self._files, spec))
        return Step(
            config,
            by_name(graph_inputs(spec)),
            by_name(signatures.engine_outputs(spec)),
            files,
            lambda host: open_graph(config, files().__getitem__),
            config.max_batch_size,
        )

    def _config(self, spec: Spec) -> pb.ModelConfig:
        serving = spec.serving
        # The backend corrupts a request whose images give outputs of different shapes. Batches
        # that Triton merges from requests of one image are safe.
        takes_one_image = -1 in spec.canvas and not serving.dynamic_batching
        # With a guard, the name NAME_preprocess belongs to the ensemble of guard and graph.
        name = (
            tensors.dali_model(spec.stem) if serving.guard else tensors.preprocess_model(spec.stem)
        )
        config = configs.declare(
            name,
            1 if takes_one_image else serving.max_batch_size,
            graph_inputs(spec),
            signatures.engine_outputs(spec),
        )
        config.backend = "dali"
        config.input[0].allow_ragged_batch = True
        configs.add_instances(config, serving.device, serving.instances)
        if serving.dynamic_batching:
            configs.enable_dynamic_batching(config, serving.queue_delay_microseconds)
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

    def known_faults(self, spec: Spec, read: ReadFile) -> list[str]:
        affected = stale_reads(read(GRAPH))
        fault = (
            "its DALI graph reshapes after a conditional, so that an image may get wrong pixels, "
            "even those of an earlier request"
        )
        return [fault] if affected else []

    def warnings(self, config: pb.ModelConfig) -> list[str]:
        if config.backend != "dali" or configs.runs_on_gpu(config):
            return []
        problems = []
        if config.max_batch_size > 1 and list(config.dynamic_batching.preferred_batch_size) != [1]:
            problems.append(
                "merges requests, which NVIDIA's backend fails on a host with no NVIDIA driver. "
                "There, set serving.dynamic_batching=false or, in a config of your own, "
                "dynamic_batching { preferred_batch_size: [1] }"
            )
        if config.model_warmup:
            problems.append(
                "has a warm-up, with which NVIDIA's backend does not load on a host with no "
                "NVIDIA driver. There, set serving.warmup=false, or remove model_warmup"
            )
        return problems

    def versions(self, spec: Spec) -> dict[str, str]:
        return {
            "generating_dali": installed_dali() or "none",
            "target_dali": targets.dali_version(spec.serving.triton),
        }
