"""The model under examination, as a function from an image to an HWC array."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from preproc_gen.protocol.errors import InputError

Size = tuple[int, int]


def size_text(size: Size) -> str:
    return f"{size[1]}x{size[0]}"


class NotAPreprocessor(InputError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"'{name}' is not an image preprocessor that can be audited: {reason}. "
            "Name the step that takes an image and returns the network's input."
        )


@dataclass
class Subject:
    name: str
    # Takes a file's bytes or, when `raw`, RGB pixels, and returns the image output.
    send: Callable[[bytes | np.ndarray], np.ndarray]
    raw: bool
    layout: str | None = None
    # The one height and width that the input allows, if it is so limited.
    fixed_size: Size | None = None
    dtype: str = ""

    def show(self, rgb: np.ndarray) -> np.ndarray:
        if self.raw:
            return self._as_hwc(self.send(rgb))
        png = io.BytesIO()
        # Noise does not compress, and trying is slow.
        level = int(np.abs(np.diff(rgb[0, :, 0].astype(int))).sum() < 4 * rgb.shape[1])
        Image.fromarray(rgb).save(png, "PNG", compress_level=level)
        return self.show_file(png.getvalue())

    def show_file(self, data: bytes) -> np.ndarray:
        return self._as_hwc(self.send(data))

    def _as_hwc(self, output: np.ndarray) -> np.ndarray:
        while output.ndim > 3:
            output = output[0]
        layouts = [name for name, axis in (("chw", 0), ("hwc", -1)) if output.shape[axis] == 3]
        if output.ndim != 3 or not layouts or np.sort(output.shape)[1] < 3:
            raise NotAPreprocessor(
                self.name, f"it returns the shape {list(output.shape)}, not a three-channel image"
            )
        if self.layout not in (None, *layouts):
            raise InputError(
                f"--layout {self.layout} does not fit the output's shape {list(output.shape)}."
            )
        self.layout = self.layout or layouts[0]
        self.dtype = output.dtype.name
        return (output.transpose(1, 2, 0) if self.layout == "chw" else output).astype(np.float32)
