"""This module adds a warm-up to a network, so that no request waits for its kernels and buffers."""

from collections.abc import Mapping

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.reference.samples import sample, usual_depth
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

# The warm-up runs the largest batch, and every smaller size below this.
_MAX_WARMED_BATCH_SIZES = 16


def can_receive_unwarmed_shapes(config: pb.ModelConfig, spec: Spec) -> bool:
    """Return whether a request can give the network a shape that the warm-up did not."""
    has_dynamic_size = -1 in spec.extent
    has_many_batch_sizes = config.max_batch_size > _MAX_WARMED_BATCH_SIZES
    return not spec.serving.warmup or has_dynamic_size or has_many_batch_sizes


def add_network_warmup(
    config: pb.ModelConfig, spec: Spec, network: Network, input_tensors: Mapping[str, Signature]
) -> dict[str, bytes]:
    """Warm the network up on a black image, and return the files that the config then names."""
    black = np.zeros((spec.resize.height, spec.resize.width, 3), np.uint8)
    values = reference_inputs(spec, preprocess(spec, sample(spec, black, usual_depth(spec))))
    values[tensors.CUT_THRESHOLD] = np.array([network.score_threshold], np.float32)
    if spec.normalizes_later:
        values[tensors.UINT8_CANVAS] = preprocess(spec.as_uint8_canvas(), black).pixels
    # Where Triton does not batch, the batch axis is part of each input's shape.
    batch_shape = () if config.max_batch_size else (network.batching.static_size or 1,)

    # cuDNN searches for its algorithms again for each new shape, so every batch size is run. The
    # largest comes first, so that the buffers are allocated only once.
    largest = config.max_batch_size or 1
    smaller = range(min(largest, _MAX_WARMED_BATCH_SIZES) - 1, 0, -1)
    files = {}
    for batch_size in (largest, *smaller):
        warmup = config.model_warmup.add(name="black", batch_size=batch_size)
        for declared in config.input:
            name = input_tensors[declared.name].name
            warmup_input = warmup.inputs[declared.name]
            warmup_input.data_type = declared.data_type
            warmup_input.dims.extend((*batch_shape, *values[name].shape))
            if name in (tensors.PIXELS, tensors.UINT8_CANVAS):
                warmup_input.zero_data = True
            else:
                # A mask or a size of all zeros may make the network fail.
                warmup_input.input_data_file = name
                files[f"warmup/{name}"] = np.broadcast_to(values[name], warmup_input.dims).tobytes()
    return files
