"""The inputs beside the image: one value for all images, or one for each."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Contract, Option
from preproc_gen.protocol.errors import InputError


class Options:
    """What a caller gave, checked against the contract, with its defaults filled in."""

    def __init__(self, contract: Contract, given: Mapping[str, ArrayLike | None]) -> None:
        values = {name: each.default for name, each in contract.options.items() if each.required}
        chosen = {**values, **{name: each for name, each in given.items() if each is not None}}
        self._values = {}
        for name, value in chosen.items():
            if name not in contract.options:
                raise InputError(_not_offered(contract.name, name))
            self._values[name] = _as_rows(name, contract.options[name], value)
        self._rows = {name: len(value) for name, value in self._values.items() if value.ndim == 2}

    def check_count(self, images: int, more_to_come: bool = False) -> None:
        for name, rows in self._rows.items():
            if rows < images or (rows > images and not more_to_come):
                raise InputError(
                    f"{name} has {rows} rows for {('at least ' if more_to_come else '')}{images} "
                    "images."
                )

    def of_image(self, index: int) -> dict[str, np.ndarray]:
        self.check_count(index + 1, more_to_come=True)
        return {
            name: value[index] if name in self._rows else value
            for name, value in self._values.items()
        }


def _not_offered(pipeline: str, name: str) -> str:
    if name == tensors.IOU_THRESHOLD:
        return (
            f"iou_threshold has no effect on '{pipeline}': its model selects its own boxes, and no "
            "NMS follows it. Leave it out, or export the model with another threshold."
        )
    return f"'{pipeline}' has a fixed {name}. Generate it with --set per_request={name}."


def _as_rows(name: str, option: Option, value: ArrayLike) -> np.ndarray:
    """As [length], or as [images, length]."""
    length = len(option.default)
    try:
        array = np.asarray(value, np.float64)
        rows = array.shape[:1] if array.ndim > 1 else ()
        array = np.broadcast_to(array, (*rows, length))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} = {value!r}: give one number, {length} of them, or a row for each image."
        ) from error
    whole = option.dtype != "float32"
    if not np.all((option.low <= array) & (array <= option.high)) or (whole and np.any(array % 1)):
        kind = "whole numbers" if whole else "numbers"
        raise InputError(f"{name} = {value!r}: use {kind} from {option.low:g} to {option.high:g}.")
    return array.astype(option.dtype)
