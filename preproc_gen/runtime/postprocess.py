"""This module turns a network's raw outputs into each image's result, and batches the results."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .operation import Host, Run, Tensors
from .postprocessors.base import Postprocessor
from .thresholds import THRESHOLDS

# An input whose name has this prefix is an output of the network.
NETWORK = "network_"
# An output whose name has this prefix is a copy of an input.
FORWARDED = "forwarded_"
# The value that pads each of these tensors in a batch. Every other tensor is padded with zeros.
_PADDING = {"classes": -1, "class_map": -1, "labels": b"", "texts": b"", "parent": -1}


@dataclass(frozen=True)
class Postprocess:
    """Decodes the network's outputs, as the operation of NAME_postprocess."""

    postprocessor: Postprocessor

    def open(self, host: Host) -> Run:
        """Return the function that handles one request."""
        return self._run

    def _run(self, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        network_outputs = {
            name.removeprefix(NETWORK): values
            for name, values in inputs.items()
            if name.startswith(NETWORK)
        }
        results = []
        for index, geometry in enumerate(inputs["geometry"]):
            thresholds = thresholds_for_image(inputs, index)
            postprocessor = self.postprocessor.for_request(thresholds)
            results.append(postprocessor.result_for_image(network_outputs, index, geometry))
        outputs = stack_with_padding(results)
        for name, values in inputs.items():
            if FORWARDED + name in wanted:
                outputs[FORWARDED + name] = values
        return outputs


def thresholds_for_image(inputs: Mapping[str, np.ndarray], index: int) -> dict[str, float]:
    """Return the thresholds that a request gives for one of its images."""
    return {name: inputs[name][index].item() for name in THRESHOLDS if name in inputs}


def stack_with_padding(results: Sequence[Tensors]) -> Tensors:
    """Stack several results into one batch. Tensors of one name are padded to the same shape."""
    if len(results) == 1:
        return {name: values[None] for name, values in results[0].items()}
    batch = {}
    for name in results[0]:
        samples = [result[name] for result in results]
        shape = np.max([sample.shape for sample in samples], axis=0)
        batch[name] = _padding(name, (len(samples), *shape), samples[0].dtype)
        for row, sample in zip(batch[name], samples, strict=True):
            row[tuple(slice(length) for length in sample.shape)] = sample
    return batch


def with_padding_rows(outputs: Tensors) -> Tensors:
    """Give each empty result one row of padding, since some clients cannot read an empty tensor."""
    padded = dict(outputs)
    for name, values in outputs.items():
        if values.size == 0 and not name.startswith(FORWARDED):
            padded[name] = _padding(name, [max(length, 1) for length in values.shape], values.dtype)
    return padded


def _padding(name: str, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Return an array that is filled with the padding value of the output called `name`."""
    # A later stage's outputs are named STAGE.OUTPUT.
    output_name = name.rpartition(".")[2]
    return np.full(shape, _PADDING.get(output_name, 0), dtype)
