"""Channel order, scale, mean and std, from images of one colour."""

from dataclasses import dataclass

import numpy as np

from preproc_gen.checks.audit.subject import NotAPreprocessor, Size, Subject

_CHECK_COLOUR = (60, 130, 200)
# In grey levels. Half precision alone is off by up to an eighth.
TOLERANCE = 0.3


@dataclass(frozen=True)
class Values:
    """output[..., c] = gain[c] * rgb[..., order[c]] + bias[c]"""

    order: tuple[int, ...]
    gain: np.ndarray
    bias: np.ndarray

    def to_levels(self, output: np.ndarray) -> np.ndarray:
        return ((output - self.bias) / self.gain)[..., np.argsort(self.order)]

    def from_levels(self, rgb: np.ndarray) -> np.ndarray:
        return rgb[..., list(self.order)] * self.gain + self.bias


def flat(size: Size, colour: tuple[int, ...]) -> np.ndarray:
    return np.full((*size, 3), colour, np.uint8)


def measure_values(subject: Subject, size: Size) -> tuple[Values, np.ndarray | None]:
    """The mapping and, if it does not hold for every colour, an image that shows that."""
    black, white = (subject.show(flat(size, (level,) * 3)) for level in (0, 255))
    if black.shape != white.shape or not np.any(np.abs(white - black) > 0):
        raise NotAPreprocessor(subject.name, "its output does not follow the image's colour")
    responding = np.nonzero(np.any(np.abs(white - black) > 0, axis=2))
    spot = tuple(int(np.median(indices)) for indices in responding)
    span = white[spot] - black[spot]
    gain = np.where(span == 0, 1, span) / np.float32(255)
    primaries = [subject.show(flat(size, colour))[spot] for colour in ((255, 0, 0), (0, 255, 0))]
    red, green = (np.array(primaries) - black[spot]) / gain
    order = tuple(np.argmax([red, green, 255 - red - green], axis=0).tolist())
    is_permutation = sorted(order) == [0, 1, 2]
    values = Values(order if is_permutation else (0, 1, 2), gain, black[spot])
    check = flat(size, _CHECK_COLOUR)
    error = np.abs(values.to_levels(subject.show(check)[spot]) - _CHECK_COLOUR).max()
    return values, None if is_permutation and error <= TOLERANCE else check
