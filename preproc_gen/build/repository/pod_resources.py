"""This module derives the CPU and memory of a Kubernetes pod from the pipelines that it serves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from preproc_gen.build.repository.container import GIBIBYTE, MEBIBYTE, batch_bytes, needs_gpu
from preproc_gen.protocol.tensors import network_model
from preproc_gen.spec.model import Spec

# The autoscaler adds a replica when a pipeline uses this share of the cores that it can use.
_BUSY_PERCENT = 70

# The memory of Triton itself. On a GPU it also loads CUDA and cuDNN.
_SERVER_BYTES = 512 * MEBIBYTE
_CUDA_BYTES = 3 * GIBIBYTE
_TENSORRT_BUILD_BYTES = 4 * GIBIBYTE
# The memory of the steps around a network, for each core that works on ordinary photos.
_WORKER_BYTES = 384 * MEBIBYTE
# The peak memory of one instance, for each pixel of the largest image that `limits` allows.
_PEAK_BYTES_PER_PIXEL = 16
# A network's activations cannot be known without running it, so the limit is never below this.
_MIN_LIMIT_BYTES = 16 * GIBIBYTE


@dataclass(frozen=True)
class PodResources:
    """Holds a pod's requests and limit, and the CPU use at which it counts as busy."""

    cores: int
    # The autoscaler's target, as a percentage of `cores`.
    target_cpu_percent: int
    memory_request_gibibytes: int
    memory_limit_gibibytes: int


def pod_resources(specs: Sequence[Spec], folders: Sequence[Path]) -> PodResources:
    """Return the resources of a pod that serves these pipeline versions.

    Args:
        specs: Every version of every pipeline. Triton loads them all.
        folders: Where to look for each network's files. The first folder that has them is used.
    """
    # Pipelines share the pod's cores, so the pod requests what the largest pipeline can use. The
    # autoscaler's target follows the smallest pipeline. That one could otherwise be overloaded
    # while the pod's CPU use stays below the target.
    cores = [usable_cores(spec) for spec in specs]
    target_cpu_percent = max(_BUSY_PERCENT * min(cores) // max(cores), 1)

    stages = [stage for spec in specs for stage in spec.stages]
    request = _SERVER_BYTES + sum(_stage_bytes(stage, folders) for stage in stages)
    if any(map(needs_gpu, specs)):
        request += _CUDA_BYTES
    if any(stage.model and stage.model.accelerator for stage in stages):
        request += _TENSORRT_BUILD_BYTES
    largest_uploads = max(
        (spec.serving.instances or 1) * spec.limits.pixels * _PEAK_BYTES_PER_PIXEL for spec in specs
    )
    # Doubling leaves room for `deploy` to load another version into a running pod.
    limit = max(2 * request + largest_uploads, _MIN_LIMIT_BYTES)
    return PodResources(
        cores=max(cores),
        target_cpu_percent=target_cpu_percent,
        memory_request_gibibytes=math.ceil(request / GIBIBYTE),
        memory_limit_gibibytes=math.ceil(limit / GIBIBYTE),
    )


def usable_cores(spec: Spec) -> int:
    """Return how many cores a pipeline keeps busy at full load, up to `serving.cores`."""
    serving = spec.serving
    instances = serving.instances or 1
    if serving.device == "gpu":
        # The host runs DALI's threads, or the instances of a Python step.
        usable = max(instances, serving.threads)
    else:
        threads = [stage.model.threads or 1 for stage in spec.stages if stage.model]
        if spec.engine == "dali" and serving.dynamic_batching:
            # DALI gives each image to one thread, so its threads help only with merged requests.
            threads.append(min(serving.threads, serving.max_batch_size))
        usable = instances * max(threads, default=1)
    return min(usable, serving.cores or usable)


def _stage_bytes(stage: Spec, folders: Sequence[Path]) -> int:
    """Return the host memory that one stage takes under ordinary load."""
    instances = stage.serving.instances or 1
    workers = instances * (_WORKER_BYTES + 2 * batch_bytes(stage))
    if not stage.model:
        return workers
    network_instances = stage.model.instances if needs_gpu(stage) else instances
    # ONNX Runtime holds the weights twice while it optimises a network.
    return workers + network_instances * 2 * _weight_bytes(stage, folders)


def _weight_bytes(stage: Spec, folders: Sequence[Path]) -> int:
    """Return the size of a stage's network on disk, or 0 if no folder has it."""
    for folder in folders:
        version_folder = folder / network_model(stage.stem) / "1"
        if version_folder.is_dir():
            paths = [path for path in version_folder.rglob("*") if path.is_file()]
            graph_sizes = [path.stat().st_size for path in paths if path.suffix == ".onnx"]
            other_sizes = [path.stat().st_size for path in paths if path.suffix != ".onnx"]
            # The folder may hold the original graph and a served copy. Triton loads only one.
            return max(graph_sizes, default=0) + sum(other_sizes)
    return 0
