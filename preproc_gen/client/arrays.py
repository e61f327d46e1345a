"""This module checks arrays and tensors against the shape and type that a pipeline takes."""

import io
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from preproc_gen.runtime.refusals import Refused

NPY_MAGIC = b"\x93NUMPY"


def is_tensor(value: object) -> bool:
    """Return whether the value is a PyTorch tensor."""
    return _is_instance(value, "torch", "Tensor")


def is_pillow(value: object) -> bool:
    """Return whether the value is a Pillow image."""
    return _is_instance(value, "PIL.Image", "Image")


def _is_instance(value: object, module: str, name: str) -> bool:
    """Check a value's class without importing a library that the caller has not imported."""
    loaded_class = getattr(sys.modules.get(module), name, None)
    return loaded_class is not None and isinstance(value, loaded_class)


@dataclass(frozen=True)
class Form:
    """Describes the arrays that a pipeline accepts: their axes, channels and type.

    Its methods raise Refused for a value that does not fit.
    """

    # One letter for each axis before the channels, as in `tensors.InputKind`.
    axes: str = "HW"
    channels: int = 3
    dtype: str = "uint8"

    @property
    def rank(self) -> int:
        """Return the number of axes, including the channels."""
        return len(self.axes) + 1

    @property
    def is_photo(self) -> bool:
        """Return whether the input is one 8-bit RGB image."""
        return self == Form()

    def __str__(self) -> str:
        colours = "RGB " if self.channels == 3 and self.axes in ("HW", "THW") else ""
        return f"{colours}{self.dtype} of shape ({', '.join(self.axes)}, {self.channels})"

    def checked(self, values: np.ndarray) -> np.ndarray:
        """Check an array's type and shape, and return it with a channel axis.

        A grey image or a signal of one channel may come without that axis.
        """
        may_be_grey = self.axes == "HW" and self.channels in (1, 3)
        is_plain_signal = self.axes == "L" and self.channels == 1
        omits_channels = values.ndim == self.rank - 1 and (may_be_grey or is_plain_signal)
        has_channels = values.ndim == self.rank and values.shape[-1] == self.channels
        if values.dtype.name != self.dtype or not (omits_channels or has_channels):
            raise Refused(f"it is a {values.dtype} array of shape {values.shape}; pass {self}")
        # This converts an array in the other byte order.
        values = values.astype(self.dtype, copy=False)
        return values[..., None] if omits_channels else values

    def from_tensor(self, tensor: Any) -> np.ndarray:
        """Return a PyTorch tensor as an array with the channels last.

        PyTorch puts the channels first, or after the time axis of a clip. A tensor whose channels
        are already last is accepted too.
        """
        try:
            values = tensor.detach().cpu().numpy()
        except TypeError as error:
            raise Refused(f"it is a {tensor.dtype} tensor; pass {self}") from error
        channel_axis = 1 if self.axes == "THW" else 0
        if values.ndim != self.rank or values.shape[channel_axis] != self.channels:
            return values
        if self.channels > 1 and values.shape[-1] == self.channels:
            raise Refused(
                f"either of two axes of its shape {values.shape} may be the channels; pass an "
                f"array, as {self}"
            )
        return np.moveaxis(values, channel_axis, -1)

    def from_npy(self, data: bytes) -> np.ndarray:
        """Return the array in a .npy file."""
        if not data.startswith(NPY_MAGIC):
            raise Refused(f"it is not a .npy file; pass one, or an array, as {self}")
        try:
            return np.load(io.BytesIO(data), allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise Refused(f"it is a truncated .npy file, or holds objects: {error}") from error
