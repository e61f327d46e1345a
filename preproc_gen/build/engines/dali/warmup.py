"""This module adds a warm-up request, so that the first real one does not wait for allocations."""

import io
import math

import numpy as np
from PIL import Image
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.engines.dali.inputs import graph_inputs
from preproc_gen.protocol import tensors
from preproc_gen.spec.limits import upload_limits
from preproc_gen.spec.model import Spec


def _sample_size(spec: Spec) -> tuple[int, int]:
    """Return the height and width of full HD, scaled down as far as the limits require."""
    limits = upload_limits(spec)
    allowed = min(limits.max_pixels, limits.max_batch_pixels // spec.serving.max_batch_size)
    scale = min(math.sqrt(allowed / (1080 * 1920)), 1)
    return max(int(1080 * scale), 1), max(int(1920 * scale), 1)


def warmup_files(spec: Spec) -> dict[str, bytes]:
    """Return the data for those warm-up inputs that cannot be zeros, by input name."""
    files = {}
    if spec.input == "encoded":
        jpeg = io.BytesIO()
        Image.new("RGB", _sample_size(spec)[::-1], "grey").save(jpeg, "JPEG", optimize=True)
        files[tensors.IMAGE] = jpeg.getvalue()
    if "size" in spec.per_request:
        files[tensors.SIZE] = np.array([spec.resize.height, spec.resize.width], "<i4").tobytes()
    return files


def add_warmup(config: pb.ModelConfig, spec: Spec) -> None:
    """Add a warm-up request of one full batch to the config."""
    files = warmup_files(spec)
    image_dims = [*_sample_size(spec), 3] if spec.input == "raw" else [len(files[tensors.IMAGE])]
    warmup = config.model_warmup.add(name="full_batch", batch_size=config.max_batch_size)
    for tensor, declared in zip(graph_inputs(spec), config.input, strict=True):
        sample = warmup.inputs[tensor.name]
        sample.data_type = declared.data_type
        if tensor.name == tensors.IMAGE:
            sample.dims.extend(image_dims)
        else:
            sample.dims.extend(1 if length == -1 else length for length in tensor.dims)
        if tensor.name in files:
            sample.input_data_file = tensor.name
        else:
            sample.zero_data = True
