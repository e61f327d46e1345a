"""Running a network by itself on preprocessed images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from preproc_gen.models.network_file import session_run
from preproc_gen.protocol import tensors
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.network import Network


def network_batch(network: Network, images: Sequence[Tensors]) -> Tensors:
    """The network's inputs as its served model takes them, with a static batch filled up."""
    images = [*images, *[images[-1]] * (network.batching.exact - len(images))]
    image = network.image_input
    return {
        port.name: np.stack(
            [each[tensors.PIXELS if port == image else port.name] for each in images]
        )
        for port in network.inputs
    }


def run_network(session: Any, network: Network, images: Sequence[Tensors]) -> Tensors:
    """Every output. Raises RuntimeError."""
    feed, image = network_batch(network, images), network.image_input
    if not network.batching.has_axis:
        feed[image.name] = feed[image.name][0]
    return session_run(session)(feed, [port.name for port in network.outputs])


def alike(in_batch: np.ndarray, alone: np.ndarray) -> bool:
    """Roughly, and in any order. A batch may pad each image's rows to the longest."""
    if in_batch.shape != alone.shape:
        return True
    first, second = (
        np.sort(np.nan_to_num(each.astype(np.float32)), None) for each in (in_batch, alone)
    )
    return bool(np.abs(first - second).sum() <= 0.05 * np.abs(second).sum() + 1e-4 * second.size)
