"""This module works out what Triton's container needs, for both Compose and Kubernetes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from preproc_gen.build.engines.registry import ENGINES, engine_for
from preproc_gen.build.graph.fusing import served_network
from preproc_gen.models.network_file import is_plan
from preproc_gen.models.result_kinds.registry import DECODERS
from preproc_gen.spec import signatures, targets
from preproc_gen.spec.model import Spec

MEBIBYTE = 1 << 20
GIBIBYTE = 1 << 30

# These settings make glibc reuse the memory of a large image, instead of paging it in again.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(256 * MEBIBYTE)}
# These options let clients load and unload models. With the last two, a version that loads, unloads
# or fails neither stops the server nor takes it out of service.
MODEL_CONTROL = [
    "--model-control-mode=explicit",
    "--load-model=*",
    "--strict-readiness=false",
    "--exit-on-error=false",
]
# These options make Triton report the p50 and p99 latency of each model.
QUANTILES = [
    "--metrics-config=summary_latencies=true",
    "--metrics-config=summary_quantiles=0.5:0.01,0.99:0.001",
]
# This script runs Triton, stops it when a Python worker dies, and is also the readiness probe.
WATCHDOG = "triton_watchdog.py"
# The entry point of NVIDIA's image. It sets up CUDA and then runs its arguments.
ENTRYPOINT = "/opt/nvidia/nvidia_entrypoint.sh"
# Where the container sees the model repository, unless that is in a bucket.
MODELS_FOLDER = "/models"
# The time that start-up checks allow for TensorRT to build the engine of one network.
TENSORRT_BUILD_SECONDS = 1800

_TRITON_DEFAULT_POOL_BYTES = 64 * MEBIBYTE
# Triton reserves the CUDA pool when it starts, so the networks cannot use that memory.
LARGEST_POOL_BYTES = 2 * GIBIBYTE
_LARGEST_HTTP_REQUEST_BYTES = 2047 * MEBIBYTE
_MIN_SHARED_MEMORY_BYTES = 2 * GIBIBYTE
# The SDK sends an image of more than this many values in a request of its own.
_LARGEST_BATCHED_IMAGE = 8_000_000
# With these modes, the longer side of the output depends on the image's aspect ratio.
_UNBOUNDED_RESIZE_MODES = ("not_smaller", "at_least", "least_change", "none")


@dataclass(frozen=True)
class Container:
    """Holds the settings of a container that serves every pipeline in one repository."""

    tag: str
    gpu: bool
    # The size of a CUDA pool that holds the tensors of every request in flight.
    needed_pool_bytes: int
    largest_request_bytes: int
    shared_memory_gibibytes: int
    model_control: bool
    # The Python packages that the pipelines need on top of NVIDIA's image.
    packages: Sequence[str]
    pipelines: Sequence[str]
    # Whether any pipeline has a step that calls other models.
    has_stages: bool
    # How many networks TensorRT builds an engine for when Triton starts with an empty cache.
    tensorrt_networks: int

    @classmethod
    def for_pipelines(cls, specs: Sequence[Spec]) -> "Container":
        """Return the container for these pipeline versions. The first one chooses the image."""
        networks = [stage.model for spec in specs for stage in spec.stages if stage.model]
        largest_request = max(map(_largest_request_bytes, specs))
        return cls(
            tag=specs[0].serving.triton,
            gpu=any(map(needs_gpu, specs)),
            needed_pool_bytes=_needed_pool_bytes(specs),
            largest_request_bytes=min(largest_request, _LARGEST_HTTP_REQUEST_BYTES),
            shared_memory_gibibytes=math.ceil(_shared_memory_bytes(specs) / GIBIBYTE),
            model_control=any(spec.serving.model_control for spec in specs),
            packages=sorted({package for spec in specs for package in _requirements(spec)}),
            pipelines=sorted({spec.name for spec in specs}),
            has_stages=any(spec.is_staged for spec in specs),
            tensorrt_networks=sum(network.accelerator == "tensorrt" for network in networks),
        )

    @property
    def image(self) -> str:
        """Return the name of NVIDIA's image, or of the one that the generated Dockerfile builds."""
        if self.packages:
            return f"preproc-gen-triton:{self.tag}"
        return targets.container_image(self.tag)

    @property
    def build_seconds(self) -> int:
        """Return the time to allow at start-up for building TensorRT engines."""
        return self.tensorrt_networks * TENSORRT_BUILD_SECONDS

    @property
    def ready_paths(self) -> list[str]:
        """Return the readiness path of each pipeline's live version.

        Triton's /v2/health/ready is no use, because it fails while any other version loads.
        """
        return [f"/v2/models/{name}/ready" for name in self.pipelines]

    def ready_command(self, watchdog: str) -> list[str]:
        """Return a command that succeeds if every pipeline, and each model it calls, is ready."""
        urls = [f"http://localhost:8000{path}" for path in self.ready_paths]
        return ["python3", watchdog, "--ready", *urls]

    def command(self, repository: str) -> list[str]:
        """Return the tritonserver command that serves the repository at this path or URL."""
        command = ["tritonserver", f"--model-repository={repository}", *QUANTILES]
        if self.model_control:
            command += MODEL_CONTROL
        if self.tag >= targets.FIRST_TAG_WITH_HTTP_CAP:
            # Triton's default cap of 64 MiB would refuse uploads that the pipelines allow.
            command.append(f"--http-max-input-size={self.largest_request_bytes}")
        if self.gpu:
            # A tensor that does not fit in this pool silently passes through host memory.
            pool_bytes = min(self.needed_pool_bytes, LARGEST_POOL_BYTES)
            command.append(f"--cuda-memory-pool-byte-size=0:{pool_bytes}")
        return command


def needs_gpu(spec: Spec) -> bool:
    """Return whether any step of the pipeline runs on a GPU."""
    if any(stage.model and is_plan(stage.model.path) for stage in spec.stages):
        return True
    return spec.preprocesses_on_gpu or (spec.serving.device == "gpu" and spec.model is not None)


def batch_bytes(spec: Spec) -> int:
    """Return the size of the tensors that pass between the steps of a stage, for a full batch."""
    return spec.serving.max_batch_size * sum(_image_bytes_by_step(spec))


def template_bytes(name: str) -> bytes:
    """Return the content of a file in `model_repo_templates`."""
    return (files("model_repo_templates") / name).read_bytes()


def _requirements(spec: Spec) -> list[str]:
    """Return the Python packages that a pipeline needs in the container."""
    decoder_needs_opencv = spec.decoder is not None and DECODERS[spec.decoder].needs_opencv
    if spec.is_staged or decoder_needs_opencv:
        # These steps work on pixels in Python, whichever engine does the preprocessing.
        return ENGINES["python"].requirements()
    return engine_for(spec).requirements()


def _largest_request_bytes(spec: Spec) -> int:
    """Return the size of the largest allowed image, or of the SDK's largest batch if greater."""
    value_bytes = np.dtype(spec.input_dtype).itemsize
    if spec.input != "encoded":
        image_bytes = spec.limits.pixels * spec.source_channels * value_bytes
    elif spec.serving.base64:
        # Base64 adds a third, and JSON may escape some of its characters.
        image_bytes = spec.limits.bytes * 3 // 2
    else:
        image_bytes = spec.limits.bytes
    sdk_batch_bytes = spec.serving.max_batch_size * _LARGEST_BATCHED_IMAGE * value_bytes
    # The extra mebibyte is for the rest of the request.
    return max(image_bytes, sdk_batch_bytes) + MEBIBYTE


def _shared_memory_bytes(specs: Sequence[Spec]) -> int:
    """Return the room that Python workers need in /dev/shm, where their tensors are passed."""
    needed = sum(
        (stage.serving.instances or 1) * 2 * batch_bytes(stage)
        for spec in specs
        for stage in spec.stages
    )
    return max(needed, _MIN_SHARED_MEMORY_BYTES)


def _needed_pool_bytes(specs: Sequence[Spec]) -> int:
    """Return the size of a CUDA pool for all pipelines, in whole mebibytes."""
    by_pipeline: dict[str, int] = {}
    for spec in filter(needs_gpu, specs):
        # Only one version of a pipeline takes its traffic, so the largest version counts.
        by_pipeline[spec.name] = max(by_pipeline.get(spec.name, 0), _bytes_in_flight(spec))
    needed = math.ceil(sum(by_pipeline.values()) / MEBIBYTE) * MEBIBYTE
    return max(needed, _TRITON_DEFAULT_POOL_BYTES)


def _bytes_in_flight(spec: Spec) -> int:
    """Return how much GPU memory the tensors between a pipeline's steps can take at one time."""
    running = 0
    for stage in spec.stages:
        # Each instance of the network runs a batch. One more batch leaves the preprocessing,
        # and one more is being decoded.
        network_instances = stage.model.instances if stage.model else 1
        running += (network_instances + 2) * batch_bytes(stage)
    if spec.is_staged:
        # Requests wait in front of NAME_stages, where they hold no GPU memory yet.
        return running
    if not spec.serving.max_in_flight:
        # Any number of requests may wait, so no pool is large enough.
        return max(running, LARGEST_POOL_BYTES)
    # A waiting request usually has one image, and holds the output of one step.
    step_bytes = _image_bytes_by_step(spec)
    if not spec.preprocesses_on_gpu:
        # The first step's output is then in host memory.
        step_bytes = step_bytes[1:]
    return running + spec.serving.max_in_flight * max(step_bytes, default=0)


def _image_bytes_by_step(spec: Spec) -> list[int]:
    """Return the size of each step's outputs for one image, from preprocessing to network."""
    longest_side = _longest_side(spec)

    def tensor_bytes(dtype: str, dims: Sequence[int]) -> int:
        lengths = [longest_side if length == -1 else length for length in dims]
        return np.dtype(dtype).itemsize * math.prod(lengths)

    engine_outputs = signatures.engine_outputs(spec)
    step_bytes = [sum(tensor_bytes(tensor.dtype, tensor.dims) for tensor in engine_outputs)]
    if network := spec.model:
        if network.normalize_beside:
            normalized = signatures.preprocess_outputs(spec)[0]
            step_bytes.append(tensor_bytes(normalized.dtype, normalized.dims))
        ports = served_network(spec, network).outputs
        step_bytes.append(sum(tensor_bytes(port.dtype, port.shape[1:]) for port in ports))
    return step_bytes


def _longest_side(spec: Spec) -> int:
    """Return the length to assume for an axis whose length depends on the request."""
    longest = max(spec.resize.height, spec.resize.width)
    if "size" in spec.per_request:
        longest = spec.limits.request_size
    elif spec.resize.mode in _UNBOUNDED_RESIZE_MODES:
        # Without `max_size` there is no largest output, so allow for a 3:1 panorama.
        longest = spec.resize.max_size or 3 * longest
    if margins := spec.pad.margins:
        longest += max(margins.top + margins.bottom, margins.left + margins.right)
    return longest
