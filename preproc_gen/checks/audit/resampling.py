"""This module models the resize filters of the usual libraries, to find which one a model uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from preproc_gen.reference.geometry import Placement

# The tolerance is in grey levels. It allows for two roundings to uint8, and fixed-point weights.
TOLERANCE = 2.0


def _cubic(a: float, distance: np.ndarray) -> np.ndarray:
    """Return Keys' cubic kernel. Pillow and DALI use a = -0.5, and OpenCV uses a = -0.75."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _lanczos(lobes: int, distance: np.ndarray) -> np.ndarray:
    return np.sinc(distance) * np.sinc(distance / lobes) * (distance < lobes)


# Each kernel gives a source pixel's weight from its distance to the sampled point.
_KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda distance: np.maximum(1 - distance, 0),
    "cubic (a = -0.5)": partial(_cubic, -0.5),
    "cubic (a = -0.75)": partial(_cubic, -0.75),
    "Lanczos 3": partial(_lanczos, 3),
    "Lanczos 4": partial(_lanczos, 4),
}
# A nearest neighbour copies the source pixel under the centre of each output pixel, or under its
# top left corner in OpenCV.
_NEAREST_OFFSETS = {"nearest": 0.5, "nearest (OpenCV's)": 0.0}


@dataclass(frozen=True)
class Resampling:
    """Describes one resize filter."""

    kernel: str
    # Whether the kernel is widened by the scale when the image shrinks.
    antialias: bool = False
    # Whether source pixels beyond the edge are dropped and the other weights rescaled, as Pillow
    # does. Otherwise the edge pixel is repeated.
    reweights: bool = False
    # Set if the image is scaled by the exact ratio and not to the rounded size. It names the point
    # that stays in place: "centre" or "corner".
    subpixel: str | None = None

    @property
    def can_antialias(self) -> bool:
        """Return whether this kernel exists both with and without antialiasing."""
        return self.kernel in _KERNELS


# This describes each value that a spec's `resize.filter` can have.
SPEC_FILTERS = {
    "opencv_linear": Resampling("linear"),
    "opencv_cubic": Resampling("cubic (a = -0.75)"),
    "pillow_bilinear": Resampling("linear", antialias=True, reweights=True),
    "pillow_bicubic": Resampling("cubic (a = -0.5)", antialias=True, reweights=True),
    "pillow12_bicubic": Resampling("cubic (a = -0.5)", antialias=True, reweights=True),
    "pillow_lanczos": Resampling("Lanczos 3", antialias=True, reweights=True),
    "pillow12_lanczos": Resampling("Lanczos 3", antialias=True, reweights=True),
    "pillow_nearest": Resampling("nearest"),
    "opencv_nearest": Resampling("nearest (OpenCV's)"),
    "opencv_area": Resampling("area"),
    "opencv_area_linear": Resampling("area"),
    "torchvision_bilinear": Resampling("linear"),
    "torchvision_antialias": Resampling("linear", antialias=True, reweights=True),
}


def _candidates() -> Iterator[Resampling]:
    """Yield every filter that can be recognised, the plainest first."""
    for subpixel in (None, "centre", "corner"):
        for kernel in (*_KERNELS, *_NEAREST_OFFSETS, "area"):
            yield Resampling(kernel, subpixel=subpixel)
            if kernel in _KERNELS:
                yield Resampling(kernel, antialias=True, subpixel=subpixel)
                yield Resampling(kernel, antialias=True, reweights=True, subpixel=subpixel)


@dataclass(frozen=True)
class Probe:
    """Holds an image of noise, and the model's output for it in RGB grey levels."""

    image: np.ndarray
    levels: np.ndarray
    placement: Placement
    # The resized height and width before rounding.
    exact_size: tuple[float, float]

    @property
    def content(self) -> np.ndarray:
        """Return the output without its padding."""
        return np.clip(self.levels[self.placement.content], 0, 255)

    @property
    def is_resized(self) -> bool:
        """Return whether the model changed the image's size."""
        return self.placement.source != self.placement.resized

    @property
    def shrinks(self) -> bool:
        """Return whether the model made the image narrower."""
        return self.placement.resized_width < self.placement.source_width

    @property
    def is_padded(self) -> bool:
        """Return whether the output has any padding."""
        return not self.placement.mask().all()


def _kernel_radius(kernel: str, kernel_scale: float, step: float) -> int:
    """Return how many source pixels to read on each side of the sampled point."""
    if kernel == "linear":
        return int(np.ceil(kernel_scale))
    if kernel == "area":
        return int(np.ceil(step))
    # This covers Lanczos 4, which is the widest kernel.
    return int(np.ceil(4 * kernel_scale))


def _taps(
    resampling: Resampling, probe: Probe, axis: int, indices: np.ndarray, nudge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source positions that a filter reads along an axis, and their weights.

    Both arrays have a row for each of the output's `indices`. `nudge` shifts the point that a
    nearest neighbour samples, in source pixels.
    """
    placement, kernel = probe.placement, resampling.kernel
    source_length, resized_length = placement.source[axis], placement.resized[axis]
    # `step` is the length of an output pixel, and `starts` are their edges, in source pixels.
    step = source_length / (probe.exact_size[axis] if resampling.subpixel else resized_length)
    origin = (source_length - resized_length * step) / 2 if resampling.subpixel == "centre" else 0
    cropped_pixels = max(-placement.offset[axis], 0)
    starts = origin + (indices + cropped_pixels)[:, None] * step
    if kernel in _NEAREST_OFFSETS:
        positions = np.floor(starts + _NEAREST_OFFSETS[kernel] * step + nudge).astype(int)
        return np.clip(positions, 0, source_length - 1), np.ones(positions.shape, np.float32)
    kernel_scale = max(step, 1) if resampling.antialias else 1
    radius = _kernel_radius(kernel, kernel_scale, step)
    centres = starts + step / 2 - 0.5
    positions = np.floor(centres).astype(int) + np.arange(1 - radius, radius + 1)
    if kernel == "area":
        weights = (np.minimum(positions + 1, starts + step) - np.maximum(positions, starts)).clip(0)
    else:
        weights = _KERNELS[kernel](np.abs(positions - centres) / kernel_scale)
    if resampling.reweights:
        weights = weights * (positions >= 0) * (positions < source_length)
    weights = weights / weights.sum(axis=1, keepdims=True)
    return np.clip(positions, 0, source_length - 1), weights.astype(np.float32)


def max_error(resampling: Resampling, probe: Probe, samples: int | None = None) -> float:
    """Return the largest difference between a filter and a probe's output, in grey levels.

    With `samples`, only a grid of that many rows and columns is compared. It includes the edges.
    """
    content = probe.content
    rows, columns = (
        np.linspace(0, length - 1, samples or length).round().astype(int)
        for length in content.shape[:2]
    )
    content = content[np.ix_(rows, columns)]
    # A nearest neighbour may take either pixel for a point on the line between two, so it is tried
    # with the point nudged both ways.
    nudges = (-2e-3, 2e-3) if resampling.kernel in _NEAREST_OFFSETS else (0.0,)
    errors = []
    for row_nudge in nudges:
        positions, weights = _taps(resampling, probe, 0, rows, row_nudge)
        # The axes are r for the output row, t for the tap, w for the width and c for the channel.
        resized_rows = np.einsum("rt,rtwc->rwc", weights, probe.image[positions], dtype=np.float32)
        for column_nudge in nudges:
            positions, weights = _taps(resampling, probe, 1, columns, column_nudge)
            resized = sum(
                resized_rows[:, tap_positions] * tap_weights[:, None]
                for tap_positions, tap_weights in zip(positions.T, weights.T, strict=True)
            )
            errors.append(np.abs(np.clip(resized, 0, 255) - content))
    return float(np.nan_to_num(np.min(errors, axis=0), nan=255).max())


def closest_filter(probes: Sequence[Probe], likely: Resampling | None = None) -> Resampling:
    """Return the filter that best reproduces the probes. `likely` is taken if it fits."""

    def rough_error(resampling: Resampling) -> float:
        # Rounding the error makes equally good filters tie, and the plainest one then wins.
        return round(max(max_error(resampling, probe, samples=12) for probe in probes))

    if likely and rough_error(likely) <= 1:
        return likely
    return min(_candidates(), key=rough_error)


def first_mismatch(resampling: Resampling, probes: Sequence[Probe]) -> Probe | None:
    """Return the first probe whose output the filter does not reproduce, or None."""
    return next((probe for probe in probes if max_error(resampling, probe) > TOLERANCE), None)
