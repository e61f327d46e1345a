"""What the Triton container needs, for Compose and Kubernetes alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

from preproc_gen.build.engines.registry import ENGINES, engine_for
from preproc_gen.models.network_file import is_plan
from preproc_gen.models.result_kinds.registry import DECODERS
from preproc_gen.spec import signatures, targets
from preproc_gen.spec.model import Spec

_MEBIBYTE = 1 << 20
_TRITON_DEFAULT_POOL = 64 * _MEBIBYTE
# One batch in the network, one leaving the preprocessing, and one being answered.
_BATCHES_IN_FLIGHT = 3


# The pool is reserved at the start, and taken from what the network could use.
_LARGEST_POOL = 1024 * _MEBIBYTE
_LARGEST_HTTP_REQUEST = 2047 * _MEBIBYTE
# glibc then keeps a large image's memory for the next, where it would page it in anew each time.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(256 * _MEBIBYTE)}
# A version that loads, unloads or fails must neither stop the server nor take it out of service.
MODEL_CONTROL = [
    "--model-control-mode=explicit",
    "--load-model=*",
    "--strict-readiness=false",
    "--exit-on-error=false",
]
QUANTILES = [
    "--metrics-config=summary_latencies=true",
    "--metrics-config=summary_quantiles=0.5:0.01,0.99:0.001",
]
WATCHDOG = "triton_watchdog.py"
# The image's own, which sets up CUDA and then runs its arguments.
ENTRYPOINT = "/opt/nvidia/nvidia_entrypoint.sh"


def needs_gpu(spec: Spec) -> bool:
    if any(stage.model and is_plan(stage.model.path) for stage in spec.stages):
        return True
    return spec.preprocesses_on_gpu or (spec.serving.device == "gpu" and spec.model is not None)


@dataclass(frozen=True)
class Container:
    tag: str
    gpu: bool
    cuda_pool_bytes: int
    request_bytes: int
    model_control: bool
    # What the engines need on top of NVIDIA's image.
    packages: Sequence[str]
    pipelines: Sequence[str]

    @classmethod
    def for_pipelines(cls, specs: Sequence[Spec]) -> "Container":
        """The first spec chooses the image."""
        on_gpu = list(filter(needs_gpu, specs))
        needed = _BATCHES_IN_FLIGHT * sum(
            batch_bytes(stage) for spec in on_gpu for stage in spec.stages
        )
        pool = max(math.ceil(needed / _MEBIBYTE) * _MEBIBYTE, _TRITON_DEFAULT_POOL)
        return cls(
            specs[0].serving.triton,
            bool(on_gpu),
            min(pool, _LARGEST_POOL),
            min(max(map(_request_bytes, specs)), _LARGEST_HTTP_REQUEST),
            any(spec.serving.model_control for spec in specs),
            sorted({each for spec in specs for each in _requirements(spec)}),
            sorted({spec.name for spec in specs}),
        )

    @property
    def image(self) -> str:
        return (
            f"preproc-gen-triton:{self.tag}" if self.packages else targets.container_image(self.tag)
        )

    def dockerfile(self) -> bytes | None:
        text = (files("model_repo_templates") / "Dockerfile").read_text("utf-8")
        values = {
            "image": targets.container_image(self.tag),
            "packages": " ".join(f'"{each}"' for each in self.packages),
        }
        return text.format_map(values).encode() if self.packages else None

    @property
    def ready_paths(self) -> list[str]:
        """Of each live version. The server's own readiness counts all the others too."""
        return [f"/v2/models/{name}/ready" for name in self.pipelines]

    def ready_command(self) -> list[str]:
        urls = [f"http://localhost:8000{path}" for path in self.ready_paths]
        return ["curl", "--fail", "--fail-early", "--silent", *urls]

    def command(self, repository: str) -> list[str]:
        command = ["tritonserver", f"--model-repository={repository}"]
        command += [*QUANTILES, *(MODEL_CONTROL if self.model_control else [])]
        if self.tag >= targets.FIRST_TAG_WITH_HTTP_CAP:
            # Triton's own cap of 64 MiB would refuse what the pipelines' limits allow.
            command.append(f"--http-max-input-size={self.request_bytes}")
        if self.gpu:
            # Tensors that outgrow this pool go from step to step through host memory, silently.
            command.append(f"--cuda-memory-pool-byte-size=0:{self.cuda_pool_bytes}")
        return command


def _requirements(spec: Spec) -> list[str]:
    """Decoding a photo or cutting it on the host takes the Python engine's packages."""
    on_host = spec.is_staged or (spec.decoder and DECODERS[spec.decoder].needs_opencv)
    return (ENGINES["python"] if on_host else engine_for(spec)).requirements()


def _request_bytes(spec: Spec) -> int:
    """The largest image that is allowed, or a batch of the largest that the SDK sends together."""
    if spec.input == "encoded":
        alone = spec.limits.bytes * (3 if spec.serving.base64 else 2) // 2
    else:
        alone = spec.limits.pixels * spec.source_channels * np.dtype(spec.input_dtype).itemsize
    together = spec.serving.max_batch_size * 8_000_000 * np.dtype(spec.input_dtype).itemsize
    return max(alone, together) + _MEBIBYTE


def batch_bytes(spec: Spec) -> int:
    """The size of the tensors that pass between steps, for the largest batch."""
    longest = max(spec.resize.height, spec.resize.width)
    if "size" in spec.per_request:
        longest = spec.limits.request_size
    elif spec.resize.mode in ("not_smaller", "at_least", "least_change", "none"):
        # Without a cap there is no largest image, so allow for a panorama.
        longest = spec.resize.max_size or 3 * longest
    if margins := spec.pad.margins:
        longest += max(margins.top + margins.bottom, margins.left + margins.right)
    shapes = [(tensor.dtype, tensor.dims) for tensor in signatures.preprocess_outputs(spec)]
    if spec.model:
        shapes += [(port.dtype, port.shape[1:]) for port in spec.model.outputs]
    return spec.serving.max_batch_size * sum(
        np.dtype(dtype).itemsize * math.prod(longest if length == -1 else length for length in dims)
        for dtype, dims in shapes
    )


def template_bytes(name: str) -> bytes:
    return (files("model_repo_templates") / name).read_bytes()


def template(name: str) -> list[Any]:
    return list(yaml.safe_load_all(template_bytes(name)))
