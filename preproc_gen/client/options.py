"""This module checks a request's options: its inputs other than the image, such as a threshold."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Contract, Option
from preproc_gen.protocol.errors import InputError


class Options:
    """Holds the options of one call.

    Each option has either one value for all images, or a row for each image. If the caller leaves
    out an option that every request must carry, it gets the contract's default.
    """

    def __init__(self, contract: Contract, values: Mapping[str, ArrayLike | None]) -> None:
        chosen: dict[str, ArrayLike] = {
            name: option.default for name, option in contract.options.items() if option.required
        }
        chosen |= {name: value for name, value in values.items() if value is not None}
        self._arrays = {}
        for name, value in chosen.items():
            if name not in contract.options:
                raise _not_accepted(contract.name, name)
            self._arrays[name] = _as_array(name, contract.options[name], value)
        self._row_counts = {
            name: len(array) for name, array in self._arrays.items() if array.ndim == 2
        }

    def check_count(self, image_count: int, more_may_follow: bool = False) -> None:
        """Refuse a value whose number of rows differs from the number of images."""
        for name, rows in self._row_counts.items():
            if rows < image_count or (rows > image_count and not more_may_follow):
                images = f"at least {image_count}" if more_may_follow else image_count
                raise InputError(
                    f"{name} has {rows} rows for {images} images. Give one row for each image, or "
                    "one value for all."
                )

    def for_image(self, index: int) -> dict[str, np.ndarray]:
        """Return the values for one image."""
        self.check_count(index + 1, more_may_follow=True)
        return {
            name: array[index] if name in self._row_counts else array
            for name, array in self._arrays.items()
        }


def _not_accepted(pipeline: str, name: str) -> InputError:
    """Return the error for an option that the pipeline does not have."""
    if name == tensors.IOU_THRESHOLD:
        return InputError(
            f"iou_threshold has no effect on '{pipeline}': its model selects its own boxes, and no "
            "NMS follows it. Leave it out, or export the model with another threshold."
        )
    return InputError(
        f"'{pipeline}' has a fixed {name}, so a request cannot choose one. Generate it with --set "
        f"per_request={name}."
    )


def _as_array(name: str, option: Option, value: ArrayLike) -> np.ndarray:
    """Check a value, and return it with the shape [length] or [images, length]."""
    length = len(option.default)
    try:
        array = np.asarray(value, np.float64)
        shape = (len(array), length) if array.ndim > 1 else (length,)
        array = np.broadcast_to(array, shape)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} = {value!r}: give one number, {length} of them, or a row for each image."
        ) from error
    needs_integers = option.dtype != "float32"
    is_in_range = np.all((option.low <= array) & (array <= option.high))
    if not is_in_range or (needs_integers and np.any(array % 1)):
        kind = "whole numbers" if needs_integers else "numbers"
        raise InputError(f"{name} = {value!r}: use {kind} from {option.low:g} to {option.high:g}.")
    return array.astype(option.dtype)
