"""This module runs a network on a few synthetic images, which are called probe images.

The shapes of a network's outputs are not enough to choose its decoder, so their values are examined
too. A trial batch also shows how many images the network can take at once.
"""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from preproc_gen.models.feeding import is_unchanged_by_batching, run_network
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.protocol.errors import InputError, WarningNote
from preproc_gen.reference.pixels import preprocess, reference_inputs
from preproc_gen.reference.samples import sample, usual_depth
from preproc_gen.reference.scene import scene
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

# The probe images are two scenes and, at this index, a plain grey image.
_GREY_INDEX = 2

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probes:
    """Holds what running a network on the probe images has shown."""

    # The height and width that the network received.
    canvas: tuple[int, int]
    # The outputs for each image. The list is empty for a network that cannot be run here.
    runs: list[Tensors] = field(default_factory=list)
    # The spec keys under `model` that say how the network takes a batch.
    batching: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def probe(spec: Spec, network: Network, file: NetworkFile) -> Probes:
    """Run the network on the probe images.

    Raises:
        InputError: The network fails on every image, and the user has not named a decoder.
    """
    batching = _batching_from_metadata(network, file)
    if file.session is None:
        return Probes(spec.canvas, batching=batching)
    size = (spec.resize.height, spec.resize.width)
    pictures = [scene(*size, seed=1), scene(*size, seed=2), np.full((*size, 3), 114, np.uint8)]
    samples = [sample(spec, picture, usual_depth(spec)) for picture in pictures]
    preprocessed = [preprocess(spec, image) for image in samples]
    inputs = [reference_inputs(spec, image) for image in preprocessed]
    canvas = preprocessed[0].placement.canvas

    _log.debug("Running %s on %d probe images", file.path, len(inputs))
    runs, errors = [], []
    for image in inputs:
        try:
            runs.append(run_network(file.session, network, [image]))
        except RuntimeError as error:
            errors.append(error)
    if errors:
        return _after_failures(network, file, canvas, runs, errors)

    batching = batching or _batching_from_trial(spec, network, file, inputs, runs)
    notes = []
    if batching.get("batch_axis") is False:
        notes.append("The model's outputs have no batch axis, so it gets one image at a time.")
    elif batching:
        notes.append(
            f"The model is only known to work on batches of up to {batching['max_images']}, so "
            "it gets no larger ones (model.max_images)."
        )
    return Probes(canvas, runs, batching, notes)


def _after_failures(
    network: Network,
    file: NetworkFile,
    canvas: tuple[int, int],
    runs: list[Tensors],
    errors: list[RuntimeError],
) -> Probes:
    """Return the safest settings for a network that failed on some of the probe images."""
    failure = (
        f"{file.path.name} fails on {len(errors)} of {len(errors) + len(runs)} test images of "
        f"{canvas[1]}x{canvas[0]}"
    )
    if not runs and not (network.decoder or network.table):
        raise InputError(
            f"{failure}, so its outputs cannot be recognised. Check that --height and --width are "
            "a size that the model accepts. If it fails only on images without objects, choose "
            f"its decoder with --decoder. ONNX Runtime says: {errors[0]}"
        )
    # No trial batch is possible, so nothing shows that the network can take several images.
    batching: dict[str, Any] = {}
    if runs and not _has_batch_axis(network, runs):
        batching = {"batch_axis": False}
    elif network.batching.is_dynamic:
        batching = {"max_images": 1}
    warning = WarningNote(
        f"{failure}. Requests with such images will get an error. Check that --height and --width "
        f"are a size that the model accepts, or export it again. ONNX Runtime says: {errors[0]}"
    )
    return Probes(canvas, runs, batching, [warning])


def _batching_from_metadata(network: Network, file: NetworkFile) -> dict[str, Any]:
    """Return the batch limit of an Ultralytics export with NMS.

    Ultralytics unrolls the NMS for a fixed number of images, and returns zeros for any others.
    """
    arguments = file.ultralytics.get("args", {})
    if arguments.get("nms") and not network.batching.static_size:
        return {"max_images": int(file.ultralytics.get("batch", arguments.get("batch", 1)))}
    return {}


def _has_batch_axis(network: Network, runs: list[Tensors]) -> bool:
    """Return whether each output's dynamic first axis had the length of the batch in every run."""
    batch_size = network.batching.static_size or 1
    dynamic_outputs = [port.name for port in network.outputs if port.shape[:1] == (-1,)]
    return all(len(run[name]) == batch_size for run in runs for name in dynamic_outputs)


def _batching_from_trial(
    spec: Spec, network: Network, file: NetworkFile, inputs: list[Tensors], runs: list[Tensors]
) -> dict[str, Any]:
    """Run the probe images as one batch, and return the settings that limit the batch size.

    `runs` holds each image's outputs when it ran alone. Its outputs in the batch must match them.
    """
    if not _has_batch_axis(network, runs):
        return {"batch_axis": False}
    if not network.batching.is_dynamic or spec.serving.max_batch_size == 1:
        return {}
    has_nms = "NonMaxSuppression" in file.operators
    if has_nms and _all_equal_the_grey_run(runs):
        # With nothing detected, no trial can show how many images the NMS was unrolled for.
        return {} if network.max_images else {"max_images": 1}

    # A full batch is slow, and only a loop around an NMS is known to stop partway through one.
    batch_size = spec.serving.max_batch_size if has_nms else len(inputs)
    # A network that stops early returns nothing for the last images, so those must be scenes.
    alternating_scenes = [position % 2 for position in range(batch_size - 1)]
    order = [_GREY_INDEX, *alternating_scenes]
    try:
        batch = run_network(file.session, network, [inputs[index] for index in order])
    except RuntimeError:
        return {"max_images": 1}
    if any(len(values) != batch_size for values in batch.values()):
        return {"batch_axis": False}
    for position, index in enumerate(order):
        if not all(
            is_unchanged_by_batching(values[position], runs[index][name][0])
            for name, values in batch.items()
        ):
            return {"max_images": max(position, 1)}
    return {}


def _all_equal_the_grey_run(runs: list[Tensors]) -> bool:
    """Return whether every probe image got exactly the outputs of the plain grey one."""
    grey_run = runs[_GREY_INDEX]
    return all(np.array_equal(run[name], grey_run[name]) for run in runs for name in run)
