"""A family of filters, and the member that reproduces an output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from preproc_gen.reference.geometry import Placement

# In grey levels: two roundings to uint8, and fixed-point weights.
TOLERANCE = 2.0


def _keys(a: float, distance: np.ndarray) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _lanczos(lobes: int, distance: np.ndarray) -> np.ndarray:
    return np.sinc(distance) * np.sinc(distance / lobes) * (distance < lobes)


_KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda distance: np.maximum(1 - distance, 0),
    "cubic (a = -0.5)": partial(_keys, -0.5),
    "cubic (a = -0.75)": partial(_keys, -0.75),
    "Lanczos 3": partial(_lanczos, 3),
    "Lanczos 4": partial(_lanczos, 4),
}
_NEAREST = {"nearest": 0.5, "nearest (OpenCV's)": 0.0}


@dataclass(frozen=True)
class Resampling:
    kernel: str
    antialias: bool = False
    # Whether taps outside the image are dropped, as Pillow does, instead of repeating the edge.
    reweights: bool = False
    # Scaling by the exact ratio rather than the rounded size, about the "centre" or the "corner".
    subpixel: str | None = None

    @property
    def can_antialias(self) -> bool:
        return self.kernel in _KERNELS


SPEC_FILTERS = {
    "opencv_linear": Resampling("linear"),
    "opencv_cubic": Resampling("cubic (a = -0.75)"),
    "pillow_bilinear": Resampling("linear", True, True),
    "pillow_bicubic": Resampling("cubic (a = -0.5)", True, True),
    "pillow12_bicubic": Resampling("cubic (a = -0.5)", True, True),
    "pillow_lanczos": Resampling("Lanczos 3", True, True),
    "pillow12_lanczos": Resampling("Lanczos 3", True, True),
    "pillow_nearest": Resampling("nearest"),
    "opencv_nearest": Resampling("nearest (OpenCV's)"),
    "opencv_area": Resampling("area"),
    "opencv_area_linear": Resampling("area"),
    "torchvision_bilinear": Resampling("linear"),
    "torchvision_antialias": Resampling("linear", True, True),
}
_CANDIDATES = [
    Resampling(kernel, *variant, subpixel)
    for subpixel in (None, "centre", "corner")
    for kernel in (*_KERNELS, *_NEAREST, "area")
    for variant in ((False, False), (True, False), (True, True))[: 3 if kernel in _KERNELS else 1]
]


@dataclass(frozen=True)
class Probe:
    """An image, the output in grey levels, and the resized size before rounding."""

    image: np.ndarray
    levels: np.ndarray
    placement: Placement
    exact: tuple[float, float]

    @property
    def content(self) -> np.ndarray:
        return np.clip(self.levels[self.placement.content], 0, 255)

    @property
    def shrinks(self) -> bool:
        return self.placement.resized_width < self.placement.source_width


def _taps(
    way: Resampling, probe: Probe, axis: int, indices: np.ndarray, nudge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Source positions and their weights, one row for each output position."""
    where = probe.placement
    source, resized, offset = where.source[axis], where.resized[axis], where.offset[axis]
    step = source / (probe.exact[axis] if way.subpixel else resized)
    origin = (source - resized * step) / 2 if way.subpixel == "centre" else 0
    starts = origin + (indices - min(offset, 0))[:, None] * step
    if way.kernel in _NEAREST:
        picked = np.floor(starts + _NEAREST[way.kernel] * step + nudge).astype(int)
        return np.clip(picked, 0, source - 1), np.ones(picked.shape, np.float32)
    width = max(step, 1) if way.antialias else 1
    reach = int(np.ceil({"linear": width, "area": step}.get(way.kernel, 4 * width)))
    centres = starts + step / 2 - 0.5
    positions = np.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)
    if way.kernel == "area":
        weights = (np.minimum(positions + 1, starts + step) - np.maximum(positions, starts)).clip(0)
    else:
        weights = _KERNELS[way.kernel](np.abs(positions - centres) / width)
    if way.reweights:
        weights = weights * (positions >= 0) * (positions < source)
    weights = weights / weights.sum(axis=1, keepdims=True)
    return np.clip(positions, 0, source - 1), weights.astype(np.float32)


def error(way: Resampling, probe: Probe, samples: int | None = None) -> float:
    """The worst difference in grey levels, over the content or a grid of it with its edges."""
    content = probe.content
    rows, columns = (
        np.linspace(0, length - 1, samples or length).round().astype(int)
        for length in content.shape[:2]
    )
    content = content[np.ix_(rows, columns)]
    # A sample on the line between two pixels may take either.
    nudges = (-2e-3, 2e-3) if way.kernel in _NEAREST else (0.0,)
    errors = []
    for row_nudge in nudges:
        positions, weights = _taps(way, probe, 0, rows, row_nudge)
        tall = np.einsum("rt,rtwc->rwc", weights, probe.image[positions], dtype=np.float32)
        for column_nudge in nudges:
            positions, weights = _taps(way, probe, 1, columns, column_nudge)
            rendered = sum(
                tall[:, at] * part[:, None] for at, part in zip(positions.T, weights.T, strict=True)
            )
            errors.append(np.abs(np.clip(rendered, 0, 255) - content))
    return float(np.nan_to_num(np.min(errors, axis=0), nan=255).max())


def identify(
    probes: Sequence[Probe], likely: Resampling | None = None
) -> tuple[Resampling, Probe | None]:
    """The closest filter, and a probe that it fails to explain, if there is one."""

    def rough_error(way: Resampling) -> float:
        # Rounded, so that of two filters that cannot be told apart the plainer wins.
        return round(max(error(way, probe, samples=12) for probe in probes))

    best = likely if likely and rough_error(likely) <= 1 else min(_CANDIDATES, key=rough_error)
    return best, misfit(best, probes)


def misfit(way: Resampling, probes: Sequence[Probe]) -> Probe | None:
    return next((probe for probe in probes if error(way, probe) > TOLERANCE), None)
