"""Running the network on a few made-up images, since its shapes alone do not identify it."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from preproc_gen.models.feeding import alike, run_network
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.protocol.errors import WarningNote
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.reference.samples import sample, usual_depth
from preproc_gen.reference.scene import scene
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

Tensors = dict[str, np.ndarray]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probes:
    canvas: tuple[int, int]
    # The outputs for each image, run by itself. None for a network that cannot be run here.
    runs: list[Tensors] = field(default_factory=list)
    # The keys under `model` that say how it takes a batch.
    batching: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def probe(spec: Spec, network: Network, file: NetworkFile) -> Probes:
    told = _batch_in_metadata(network, file)
    if file.session is None:
        return Probes(spec.canvas, batching=told)
    size = (spec.resize.height, spec.resize.width)
    pictures = [scene(*size, seed=1), scene(*size, seed=2), np.full((*size, 3), 114, np.uint8)]
    expected = [preprocess(spec, sample(spec, picture, usual_depth(spec))) for picture in pictures]
    images = [reference_inputs(spec, each) for each in expected]
    _log.debug("Running %s on %d probe images", file.path, len(images))
    try:
        runs = [run_network(file.session, network, [image]) for image in images]
    except RuntimeError as error:
        note = WarningNote(
            f"{file.path.name} fails on a probe image of {size[1]}x{size[0]}, so its "
            f"reading rests on its shapes alone. ONNX Runtime says: {error}"
        )
        return Probes(spec.canvas, batching=told, notes=[note])
    batching = told or _batching(spec, network, file, images, runs)
    notes = []
    if batching.get("batch_axis") is False:
        notes.append("Its outputs' first axis does not count images, so it gets one at a time.")
    elif batching:
        notes.append(
            f"It is only known to answer for {batching['max_images']} at once (model.max_images)."
        )
    return Probes(expected[0].placement.canvas, runs, batching, notes)


def _batch_in_metadata(network: Network, file: NetworkFile) -> dict[str, Any]:
    """Ultralytics unrolls its NMS for so many images, and gives the others nothing."""
    arguments = file.ultralytics.get("args", {})
    if arguments.get("nms") and not network.batching.exact:
        return {"max_images": int(file.ultralytics.get("batch", arguments.get("batch", 1)))}
    return {}


def _batching(
    spec: Spec, network: Network, file: NetworkFile, images: list[Tensors], runs: list[Tensors]
) -> dict[str, Any]:
    count = network.batching.exact or 1
    open_axes = [port.name for port in network.outputs if port.shape[:1] == (-1,)]
    if any(len(run[name]) != count for run in runs for name in open_axes):
        return {"batch_axis": False}
    if not network.batching.merges or spec.serving.max_batch_size == 1:
        return {}
    has_nms = "NonMaxSuppression" in file.operators
    if has_nms and all(np.array_equal(run[name], runs[2][name]) for run in runs for name in run):
        # With nothing detected, no trial can show how many images its NMS was unrolled for.
        return {} if network.max_images else {"max_images": 1}
    # A full batch is slow, and only a loop around an NMS is known to stop partway through one.
    size = spec.serving.max_batch_size if has_nms else len(images)
    # The blank image first, since a network that stops early gives the last ones nothing.
    order = [2, *(index % 2 for index in range(size - 1))]
    try:
        together = run_network(file.session, network, [images[index] for index in order])
    except RuntimeError:
        return {"max_images": 1}
    if any(len(values) != size for values in together.values()):
        return {"batch_axis": False}
    for place, index in enumerate(order):
        if not all(alike(values[place], runs[index][name][0]) for name, values in together.items()):
            return {"max_images": max(place, 1)}
    return {}
