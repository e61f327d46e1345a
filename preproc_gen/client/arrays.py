"""Arrays, tensors and Pillow images, held to the shape and type that a pipeline takes."""

import io
import struct
import sys
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from preproc_gen.runtime.refusals import Refused

NPY_MAGIC = b"\x93NUMPY"


def _is_instance(value: object, module: str, name: str) -> bool:
    """Without importing a library that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: object) -> bool:
    return _is_instance(value, "torch", "Tensor")


def is_pillow(value: object) -> bool:
    return _is_instance(value, "PIL.Image", "Image")


@dataclass(frozen=True)
class Form:
    """One sample. Its methods raise Refused."""

    axes: str = "HW"
    channels: int = 3
    dtype: str = "uint8"

    @property
    def rank(self) -> int:
        return len(self.axes) + 1

    @property
    def is_photo(self) -> bool:
        return self == Form()

    def __str__(self) -> str:
        colours = "RGB " if self.channels == 3 and self.axes in ("HW", "THW") else ""
        return f"{colours}{self.dtype} of shape ({', '.join(self.axes)}, {self.channels})"

    def checked(self, values: np.ndarray) -> np.ndarray:
        """A grey image and a plain signal may leave their channel out."""
        grey = self.axes == "HW" and self.channels in (1, 3)
        short = values.ndim == self.rank - 1 and (grey or (self.axes, self.channels) == ("L", 1))
        whole = values.ndim == self.rank and values.shape[-1] == self.channels
        if values.dtype.name != self.dtype or not (short or whole):
            raise Refused(f"it is a {values.dtype} array of shape {values.shape}; pass {self}")
        # In this machine's order of bytes.
        values = values.astype(self.dtype, copy=False)
        return values[..., None] if short else values

    def from_tensor(self, tensor: Any) -> np.ndarray:
        """PyTorch puts the channels first, and in a clip after time. They may be last too."""
        try:
            values = tensor.detach().cpu().numpy()
        except TypeError as error:
            raise Refused(f"it is a {tensor.dtype} tensor; pass {self}") from error
        usual = int(self.axes == "THW")
        if values.ndim != self.rank or values.shape[usual] != self.channels:
            return values
        if values.shape[-1] == self.channels > 1:
            raise Refused(
                f"either of two axes of its shape {values.shape} may be the channels; pass an "
                f"array, as {self}"
            )
        return np.moveaxis(values, usual, -1)

    def from_npy(self, data: bytes) -> np.ndarray:
        if not data.startswith(NPY_MAGIC):
            raise Refused(f"it is not a .npy file; pass one, or an array, as {self}")
        try:
            return np.load(io.BytesIO(data), allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise Refused(f"it is a truncated .npy file, or holds objects: {error}") from error


def deep_png(values: np.ndarray) -> bytes:
    """uint16 [H, W, 1 or 3]. Pillow writes 16 bits only in grey."""
    height, width, channels = values.shape

    def chunk(kind: bytes, body: bytes) -> bytes:
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = np.ascontiguousarray(values, ">u2").reshape(height, -1).view(np.uint8)
    header = struct.pack(">IIBB3x", width, height, 16, channels - 1)
    body = zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes(), 1)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    )
