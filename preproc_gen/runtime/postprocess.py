"""A network's raw outputs as each image's answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .operation import Host, Run, Tensors
from .postprocessors.base import Postprocessor

# What the names of the network's outputs, and of inputs that are passed on, begin with.
NETWORK, FORWARDED = "network_", "forwarded_"
_OPTIONS = ("score_threshold", "iou_threshold")
_PADDING = {"classes": -1, "class_map": -1, "labels": b"", "texts": b"", "parent": -1}


@dataclass(frozen=True)
class Postprocess:
    postprocessor: Postprocessor

    def open(self, host: Host) -> Run:
        return self._run

    def _run(self, inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
        outputs = {
            name.removeprefix(NETWORK): values
            for name, values in inputs.items()
            if name.startswith(NETWORK)
        }
        answers = [
            self.postprocessor.for_request(options_of(inputs, index)).read(outputs, index, geometry)
            for index, geometry in enumerate(inputs["geometry"])
        ]
        forwarded = {FORWARDED + name: values for name, values in inputs.items()}
        return as_batch(answers) | {name: forwarded[name] for name in wanted if name in forwarded}


def options_of(inputs: Mapping[str, np.ndarray], index: int) -> dict[str, float]:
    return {name: inputs[name][index].item() for name in _OPTIONS if name in inputs}


def as_batch(answers: Sequence[Tensors]) -> Tensors:
    """Each tensor padded to the largest."""
    return {name: _padded(name, [each[name] for each in answers]) for name in answers[0]}


def _padded(name: str, samples: list[np.ndarray]) -> np.ndarray:
    if len(samples) == 1 and samples[0].size:
        return samples[0][None]
    # At least one row, since some clients cannot read an empty tensor.
    shape = np.max([sample.shape for sample in samples], axis=0).clip(1)
    padding = _PADDING.get(name.rpartition(".")[2], 0)
    batch = np.full((len(samples), *shape), padding, samples[0].dtype)
    for row, sample in zip(batch, samples, strict=True):
        row[tuple(map(slice, sample.shape))] = sample
    return batch
