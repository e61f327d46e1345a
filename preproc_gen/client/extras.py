"""The inputs beside the image: one value for all images, or one for each."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen import tensors
from preproc_gen.client.batching import Item
from preproc_gen.client.uploads import ImageInput
from preproc_gen.errors import InputError


def checked(
    spec: Mapping[str, Any], given: Mapping[str, ArrayLike | None]
) -> dict[str, np.ndarray]:
    """Each input as [length], or as [images, length], with the spec's defaults filled in."""
    defaults = {
        tensors.FILL: spec["pad"]["fill"],
        tensors.SIZE: (spec["resize"]["height"], spec["resize"]["width"]),
    }
    values = {}
    for name, value in {**dict.fromkeys(defaults), **given}.items():
        if name in spec["per_request"]:
            value = defaults[name] if value is None else value
        elif name in defaults and value is not None:
            raise InputError(
                f"'{spec['name']}' has a fixed {name}. Generate it with --set per_request={name}."
            )
        if value is not None:
            values[name] = _as_rows(spec, name, value)
    return values


def _as_rows(spec: Mapping[str, Any], name: str, value: ArrayLike) -> np.ndarray:
    length, dtype, low, high = 1, "float32", 0.0, 1.0
    if name == tensors.SIZE:
        length, dtype, low, high = 2, "int32", 1, spec["limits"]["request_size"]
    elif name == tensors.FILL and spec["pad"]["after_normalize"]:
        length, low, high = 3, -65504, 65504
    elif name == tensors.FILL:
        length, dtype, high = 3, "uint8", 255
    try:
        array = np.asarray(value, np.float64)
        array = np.broadcast_to(array, (*array.shape[:-1][:1], length))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} = {value!r}: give one number, {length} of them, or a row for each image."
        ) from error
    whole = dtype != "float32"
    if not np.all((low <= array) & (array <= high)) or (whole and np.any(array % 1)):
        kind = "whole numbers" if whole else "numbers"
        raise InputError(f"{name} = {value!r}: use {kind} from {low:g} to {high:g}.")
    return array.astype(dtype)


def items(images: Iterable[ImageInput], values: Mapping[str, np.ndarray]) -> Iterator[Item]:
    rows = {name: len(value) for name, value in values.items() if value.ndim == 2}
    if rows:
        images = list(images)
        for name, count in rows.items():
            if count != len(images):
                raise InputError(f"{name} has {count} rows for {len(images)} images.")
    for index, image in enumerate(images):
        own = {name: value[index] if name in rows else value for name, value in values.items()}
        yield Item(index, image, own)
