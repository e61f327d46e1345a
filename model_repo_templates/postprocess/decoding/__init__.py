"""Reading a network's outputs. Its imports are relative, as it is copied into repositories."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from .decoder import Decoder, Tensors
from .geometry import Geometry

NETWORK = "network_"
_PADDING = {"classes": -1, "labels": b""}


def load_decoder(name: str) -> Decoder:
    return import_module(f".decoders.{name}", __name__).DECODER


def answer(settings: Mapping[str, Any], inputs: Tensors) -> dict[str, np.ndarray]:
    """One image's outputs. Raises ValueError where there is no right answer."""
    # Half precision overflows on the area of a box.
    outputs = {
        name.removeprefix(NETWORK): values.astype(np.float32, copy=False)
        for name, values in inputs.items()
        if name.startswith(NETWORK)
    }
    requested = {name: inputs[name].item() for name in inputs.keys() & settings.keys()}
    geometry = Geometry(*inputs["geometry"].tolist())
    with np.errstate(all="ignore"):
        return load_decoder(settings["decoder"]).answer(outputs, geometry, settings, requested)


def answer_batch(settings: Mapping[str, Any], inputs: Tensors) -> dict[str, np.ndarray]:
    answers = [
        answer(settings, {name: values[index] for name, values in inputs.items()})
        for index in range(len(inputs["geometry"]))
    ]
    return {name: _padded(name, [each[name] for each in answers]) for name in answers[0]}


def _padded(name: str, samples: list[np.ndarray]) -> np.ndarray:
    # At least one row, since some clients cannot read an empty tensor.
    shape = np.max([sample.shape for sample in samples], axis=0).clip(1)
    batch = np.full((len(samples), *shape), _PADDING.get(name, 0), samples[0].dtype)
    for row, sample in zip(batch, samples, strict=True):
        row[tuple(map(slice, sample.shape))] = sample
    return batch
