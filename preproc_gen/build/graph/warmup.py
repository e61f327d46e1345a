"""A first run of the network at load, so that no request pays for its kernels and buffers."""

from collections.abc import Mapping

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.reference.samples import sample, usual_depth
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

_MOST_WARMED_SIZES = 16


def meets_unwarmed_shapes(config: pb.ModelConfig, spec: Spec) -> bool:
    return (
        not spec.serving.warmup or -1 in spec.extent or config.max_batch_size > _MOST_WARMED_SIZES
    )


def add_network_warmup(
    config: pb.ModelConfig, spec: Spec, network: Network, input_tensors: Mapping[str, Signature]
) -> dict[str, bytes]:
    """A black image of the target's size. Returns the files that the config then names."""
    black = np.zeros((spec.resize.height, spec.resize.width, 3), np.uint8)
    values = reference_inputs(spec, preprocess(spec, sample(spec, black, usual_depth(spec))))
    values[tensors.CUT_THRESHOLD] = np.array([network.score_threshold], np.float32)
    if spec.normalizes_later:
        values[tensors.UINT8_CANVAS] = preprocess(spec.as_uint8_canvas(), black).pixels
    batch = () if config.max_batch_size else (network.batching.exact or 1,)
    files = {}
    # cuDNN searches for its algorithms again for each new shape, which would stall a request.
    for size in range(min(config.max_batch_size, _MOST_WARMED_SIZES) or 1, 0, -1):
        warmup = config.model_warmup.add(name="black", batch_size=size)
        for entry in config.input:
            name, given = input_tensors[entry.name].name, warmup.inputs[entry.name]
            given.data_type = entry.data_type
            given.dims.extend((*batch, *values[name].shape))
            if name in (tensors.PIXELS, tensors.UINT8_CANVAS):
                given.zero_data = True
            else:
                # A mask or a size of zeros may fail the network.
                given.input_data_file = name
                files[f"warmup/{name}"] = np.broadcast_to(values[name], given.dims).tobytes()
    if config.max_batch_size > _MOST_WARMED_SIZES:
        # The first is the largest, so that the buffers are made once.
        config.model_warmup[0].batch_size = config.max_batch_size
    return files
