"""This module measures a model's channel order, scale, mean and std, from images of one colour."""

from dataclasses import dataclass

import numpy as np

from preproc_gen.checks.audit.subject import NotAPreprocessor, Size, Subject
from preproc_gen.spec.preprocess import Tensor

# The normalisation is measured on black, white, red and green, and then checked on this colour.
_CHECK_COLOUR = (60, 130, 200)
# The tolerance is in grey levels. Half precision alone is off by up to an eighth of a level.
TOLERANCE = 0.3


@dataclass(frozen=True)
class Normalization:
    """Holds the mapping from RGB grey levels to a model's output values.

    output[..., c] = gain[c] * rgb[..., order[c]] + bias[c]
    """

    order: tuple[int, ...]
    gain: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, tensor: Tensor) -> "Normalization":
        """Return the mapping that a spec's `tensor` section describes."""
        std = np.array(tensor.std)
        order = (0, 1, 2) if tensor.color == "rgb" else (2, 1, 0)
        return cls(order, 1 / (std * tensor.divide_by), -np.array(tensor.mean) / std)

    @property
    def order_name(self) -> str:
        """Return the channel order as letters, such as BGR."""
        return "".join("RGB"[channel] for channel in self.order)

    def to_levels(self, output: np.ndarray) -> np.ndarray:
        """Convert output values back to RGB grey levels."""
        return ((output - self.bias) / self.gain)[..., np.argsort(self.order)]

    def from_levels(self, rgb: np.ndarray) -> np.ndarray:
        """Convert RGB grey levels to output values."""
        return rgb[..., list(self.order)] * self.gain + self.bias


def numbers_text(channels: np.ndarray) -> str:
    """Return a value for each channel as a list, or as one number if they are all equal."""
    # Adding 0 turns -0.0 into 0.0.
    parts = [f"{round(float(value), 4) + 0:.4g}" for value in channels]
    return parts[0] if len(set(parts)) == 1 else f"[{', '.join(parts)}]"


def _flat_image(size: Size, colour: tuple[int, ...]) -> np.ndarray:
    return np.full((*size, 3), colour, np.uint8)


def measure_normalization(subject: Subject, size: Size) -> tuple[Normalization, np.ndarray | None]:
    """Return a model's normalisation, and an image that it does not explain, if there is one."""
    black = subject.run(_flat_image(size, (0, 0, 0)))
    white = subject.run(_flat_image(size, (255, 255, 255)))
    if black.shape != white.shape or not np.any(np.abs(white - black) > 0):
        raise NotAPreprocessor(subject.name, "its output does not follow the image's colour")
    # Padding is the same for black and white, so the middle of the pixels that differ lies inside
    # the image. Everything below is measured at that one pixel.
    changed_pixels = np.nonzero(np.any(np.abs(white - black) > 0, axis=2))
    middle = tuple(int(np.median(indices)) for indices in changed_pixels)
    bias = black[middle]
    span = white[middle] - bias
    gain = np.where(span == 0, 1, span) / np.float32(255)

    # Each output channel holds the primary colour that raises it most. The three add up to white.
    red = (subject.run(_flat_image(size, (255, 0, 0)))[middle] - bias) / gain
    green = (subject.run(_flat_image(size, (0, 255, 0)))[middle] - bias) / gain
    blue = 255 - red - green
    order = tuple(np.argmax([red, green, blue], axis=0).tolist())
    is_permutation = sorted(order) == [0, 1, 2]
    normalization = Normalization(order if is_permutation else (0, 1, 2), gain, bias)

    check_image = _flat_image(size, _CHECK_COLOUR)
    check_levels = normalization.to_levels(subject.run(check_image)[middle])
    if is_permutation and np.abs(check_levels - _CHECK_COLOUR).max() <= TOLERANCE:
        return normalization, None
    return normalization, check_image
