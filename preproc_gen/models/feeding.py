"""This module runs a network without Triton, so that `generate` and `verify` can examine it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from preproc_gen.models.network_file import session_run
from preproc_gen.models.similar_outputs import Tolerance, are_similar
from preproc_gen.protocol import tensors
from preproc_gen.runtime.batches import fill_batch
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.network import Network

# These tolerances are far above the rounding that batching causes, and far below the difference
# between the outputs of two images.
_BATCHING_TOLERANCE = Tolerance(whole_output=0.05, per_value=0.1, absolute=5e-5)


def network_batch(network: Network, images: Sequence[Tensors]) -> Tensors:
    """Stack each image's tensors into the inputs of the served model.

    If the model needs a fixed number of images, the batch is filled up with repeated images.
    """
    batch = fill_batch(images, network.batching.static_size)
    inputs = {}
    for port in network.inputs:
        tensor_name = tensors.PIXELS if port == network.image_input else port.name
        inputs[port.name] = np.stack([image[tensor_name] for image in batch])
    return inputs


def run_network(session: Any, network: Network, images: Sequence[Tensors]) -> Tensors:
    """Run an ONNX Runtime session, and return every output. Raises RuntimeError if it fails."""
    inputs, image_name = network_batch(network, images), network.image_input.name
    if not network.batching.has_axis:
        inputs[image_name] = inputs[image_name][0]
    return session_run(session)(inputs, [port.name for port in network.outputs])


def is_unchanged_by_batching(in_batch: np.ndarray, alone: np.ndarray) -> bool:
    """Return whether an image's output in a batch holds about the same values as it does alone.

    `generate` uses this to find a network that mixes up the images of a batch.
    The order of the values is ignored, because a detector may sort equal scores differently.
    Outputs of different shapes pass, because a batch may pad each image's rows to the longest.
    """
    if in_batch.shape != alone.shape:
        return True
    return are_similar(in_batch, alone, _BATCHING_TOLERANCE, any_order=True)
