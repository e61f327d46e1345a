"""What the Triton container needs, for Compose and Kubernetes alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

from preproc_gen.network import is_plan
from preproc_gen.spec import signatures, targets
from preproc_gen.spec.model import Spec

_MEBIBYTE = 1 << 20
_TRITON_DEFAULT_POOL = 64 * _MEBIBYTE
# One batch in the network, one leaving the preprocessing, and one being answered.
_BATCHES_IN_FLIGHT = 3


@dataclass(frozen=True)
class Container:
    image: str
    gpu: bool
    cuda_pool_bytes: int

    @classmethod
    def for_pipelines(cls, specs: Sequence[Spec]) -> "Container":
        """The first spec chooses the image."""
        on_gpu = [
            spec
            for spec in specs
            if spec.serving.device == "gpu" or (spec.model and is_plan(spec.model.path))
        ]
        needed = _BATCHES_IN_FLIGHT * sum(map(batch_bytes, on_gpu))
        pool = max(math.ceil(needed / _MEBIBYTE) * _MEBIBYTE, _TRITON_DEFAULT_POOL)
        return cls(targets.container_image(specs[0].serving.triton), bool(on_gpu), pool)

    def command(self, repository: str) -> list[str]:
        command = ["tritonserver", f"--model-repository={repository}"]
        if self.gpu:
            # Tensors that outgrow this pool go from step to step through host memory, silently.
            command.append(f"--cuda-memory-pool-byte-size=0:{self.cuda_pool_bytes}")
        return command


def batch_bytes(spec: Spec) -> int:
    """The size of the tensors that pass between steps, for the largest batch."""
    longest = max(spec.resize.height, spec.resize.width)
    if "size" in spec.per_request:
        longest = spec.limits.request_size
    elif spec.resize.mode in ("not_smaller", "least_change", "none"):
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


def template(name: str) -> list[Any]:
    return list(yaml.safe_load_all((files("model_repo_templates") / name).read_bytes()))
