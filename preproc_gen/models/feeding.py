"""This module runs a network without Triton, so that `generate` and `verify` can examine it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from preproc_gen.models.network_file import session_run
from preproc_gen.protocol import tensors
from preproc_gen.runtime.batches import fill_batch
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.network import Network

# These tolerances are far above the rounding that batching causes, and far below the difference
# between the outputs of two images.
_RELATIVE_TOLERANCE = 0.05
_ABSOLUTE_TOLERANCE = 1e-4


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
    batch_values = np.sort(np.nan_to_num(in_batch.astype(np.float32)), axis=None)
    alone_values = np.sort(np.nan_to_num(alone.astype(np.float32)), axis=None)
    allowed_error = (
        _RELATIVE_TOLERANCE * np.abs(alone_values).sum() + _ABSOLUTE_TOLERANCE * alone_values.size
    )
    return bool(np.abs(batch_values - alone_values).sum() <= allowed_error)
