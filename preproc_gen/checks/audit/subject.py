"""This module wraps the model under audit as a function from an image to an HWC array."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from preproc_gen.protocol.errors import InputError

# A height and a width.
Size = tuple[int, int]


def size_text(size: Size) -> str:
    """Return a size as WIDTHxHEIGHT."""
    return f"{size[1]}x{size[0]}"


class NotAPreprocessor(InputError):
    """A model does not turn an image into an image, so it cannot be audited."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"'{name}' is not an image preprocessor that can be audited: {reason}. Name a model "
            "that takes an image and returns the network's input, or an ensemble with such a step."
        )


def image_layouts(shape: Sequence[int]) -> list[str]:
    """Return the layouts in which the last three axes would be an image with three channels."""
    if len(shape) < 3:
        return []
    first, middle, last = shape[-3:]
    layouts = []
    if first == 3 and max(middle, last) >= 3:
        layouts.append("chw")
    if last == 3 and max(first, middle) >= 3:
        layouts.append("hwc")
    return layouts


@dataclass(frozen=True)
class ServedStep:
    """Describes one Triton model that does all or part of the preprocessing."""

    name: str
    # Triton's name for its backend, such as "dali" or "python". Empty if it is not known.
    backend: str
    # Whether it changes the image's height or width.
    changes_size: bool = True


@dataclass
class Subject:
    """Holds the model under audit. `layout` and `dtype` are filled in from its first output."""

    name: str
    # This function passes an image to the model, and returns the model's image output.
    send: Callable[[bytes | np.ndarray], np.ndarray]
    # Whether `send` takes RGB pixels. Otherwise it takes the bytes of an image file.
    raw: bool
    layout: str | None = None
    # The only size that the input accepts, if it has a fixed size.
    fixed_size: Size | None = None
    dtype: str = ""
    # The models on the server that the image passes through, in order.
    steps: Sequence[ServedStep] = ()
    # The library to write fixes for. If it is None, it is worked out for each step.
    library: str | None = None

    def run(self, rgb: np.ndarray) -> np.ndarray:
        """Return the model's output for these pixels, as float32 with the channels last."""
        if self.raw:
            return self._as_hwc(self.send(rgb))
        return self.run_on_file(as_png(rgb))

    def run_on_file(self, data: bytes) -> np.ndarray:
        """Return the model's output for an image file, as float32 with the channels last."""
        return self._as_hwc(self.send(data))

    def _as_hwc(self, output: np.ndarray) -> np.ndarray:
        """Return the first image of an output as float32 HWC, and record its layout and type."""
        while output.ndim > 3:
            output = output[0]
        layouts = image_layouts(output.shape)
        if not layouts:
            raise NotAPreprocessor(
                self.name, f"it returns the shape {list(output.shape)}, not a three-channel image"
            )
        if self.layout not in (None, *layouts):
            raise InputError(
                f"--layout {self.layout} does not fit the output's shape {list(output.shape)}. "
                f"Use --layout {layouts[0]}, or leave it out."
            )
        self.layout = self.layout or layouts[0]
        self.dtype = output.dtype.name
        return (output.transpose(1, 2, 0) if self.layout == "chw" else output).astype(np.float32)


def as_png(rgb: np.ndarray) -> bytes:
    """Encode a probe image without loss."""
    # Noise does not compress, and trying to compress it is slow.
    steps_in_first_row = np.abs(np.diff(rgb[0, :, 0].astype(int)))
    is_noise = steps_in_first_row.sum() >= 4 * rgb.shape[1]
    png = io.BytesIO()
    Image.fromarray(rgb).save(png, "PNG", compress_level=0 if is_noise else 1)
    return png.getvalue()
