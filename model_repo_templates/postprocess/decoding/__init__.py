"""Reading a network's outputs. Its imports are relative, as it is copied into repositories."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from .decoder import Decoder, Tensors
from .geometry import Geometry

NETWORK = "network_"
_PADDING = {"classes": -1, "class_map": -1, "labels": b""}


def load_decoder(name: str) -> Decoder:
    return import_module(f".decoders.{name}", __name__).DECODER


def of_image(decoder: Decoder, outputs: Tensors, index: int) -> dict[str, np.ndarray]:
    """One image's share of the network's outputs, by role."""
    # Half precision overflows on the area of a box.
    share = decoder.share(outputs, index)
    return {role: np.asarray(values, np.float32) for role, values in share.items()}


def answer(settings: Mapping[str, Any], inputs: Tensors, index: int = 0) -> dict[str, np.ndarray]:
    """One image's outputs, from a batch. Raises ValueError where there is no right answer."""
    decoder = load_decoder(settings["decoder"]).configured(settings)
    outputs = {
        name.removeprefix(NETWORK): values
        for name, values in inputs.items()
        if name.startswith(NETWORK)
    }
    requested = {name: inputs[name][index].item() for name in inputs.keys() & settings.keys()}
    geometry = Geometry(*inputs["geometry"][index, :8].tolist())
    with np.errstate(all="ignore"):
        return decoder.answer(of_image(decoder, outputs, index), geometry, settings, requested)


def answer_batch(settings: Mapping[str, Any], inputs: Tensors) -> dict[str, np.ndarray]:
    answers = [answer(settings, inputs, index) for index in range(len(inputs["geometry"]))]
    return {name: _padded(name, [each[name] for each in answers]) for name in answers[0]}


def _padded(name: str, samples: list[np.ndarray]) -> np.ndarray:
    if len(samples) == 1 and samples[0].size:
        return samples[0][None]
    # At least one row, since some clients cannot read an empty tensor.
    shape = np.max([sample.shape for sample in samples], axis=0).clip(1)
    batch = np.full((len(samples), *shape), _PADDING.get(name, 0), samples[0].dtype)
    for row, sample in zip(batch, samples, strict=True):
        row[tuple(map(slice, sample.shape))] = sample
    return batch
