"""One output against the reference: geometry, padding and content, each by itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from preproc_gen import tensors
from preproc_gen.reference.decode import Decoded
from preproc_gen.reference.geometry import Placement
from preproc_gen.reference.pixels import add_border, preprocess, to_levels
from preproc_gen.spec.model import Spec

# The worst error of each filter in grey levels, as measured on noise.
TOLERANCES = {
    "opencv_linear": 1,
    "opencv_cubic": 1,
    "pillow_bilinear": 2,
    "pillow_bicubic": 2,
    "pillow12_bicubic": 2,
}
# nvJPEG's inverse DCT is not libjpeg's. This allowance has not been measured on a GPU.
GPU_JPEG_LEEWAY = 4


@dataclass(frozen=True)
class Output:
    pixels: np.ndarray
    geometry: tuple[int, ...]
    mask: np.ndarray | None

    @classmethod
    def of(cls, outputs: Mapping[str, np.ndarray]) -> "Output":
        geometry = tuple(np.ravel(outputs.get(tensors.GEOMETRY, ())).tolist())
        return cls(outputs[tensors.PIXELS], geometry, outputs.get(tensors.MASK))

    def equals(self, other: "Output") -> bool:
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Comparison:
    """Errors are in grey levels, and None where the output has the wrong shape or type."""

    expected: Placement
    actual: tuple[int, ...]
    shape_ok: bool
    padding_error: float | None
    mask_ok: bool
    content_error: float | None
    tolerance: int

    @property
    def geometry_ok(self) -> bool:
        return self.shape_ok and self.actual == self.expected

    @property
    def padding_ok(self) -> bool:
        return self.padding_error == 0 and self.mask_ok

    @property
    def content_ok(self) -> bool:
        return self.content_error is not None and self.content_error <= self.tolerance

    @property
    def ok(self) -> bool:
        return self.geometry_ok and self.padding_ok and self.content_ok


def compare(spec: Spec, image: Decoded, output: Output, on_gpu: bool = False) -> Comparison:
    expected = preprocess(spec, image.rgb)
    where = expected.placement
    resized = where.source != where.resized
    tolerance = image.leeway + (TOLERANCES[spec.resize.filter] if resized else 0)
    if on_gpu and image.is_jpeg and spec.input == "encoded":
        tolerance += GPU_JPEG_LEEWAY
    if (output.pixels.shape, output.pixels.dtype) != (expected.pixels.shape, expected.pixels.dtype):
        return Comparison(where, output.geometry, False, None, False, None, tolerance)

    wanted, actual = (to_levels(each, spec.tensor) for each in (expected.pixels, output.pixels))
    inside = where.mask()
    if spec.pad.border != "constant":
        # Such a border must be an exact copy of the content that was produced.
        copied = add_border(np.ascontiguousarray(actual[where.content]), where, spec.pad.border, ())
        wanted = np.where(inside[..., None], wanted, copied)
    by_channel = np.abs(actual - wanted).transpose(2, 0, 1)
    errors = np.nan_to_num(reduce(np.maximum, by_channel), nan=255, posinf=255)
    precision = _precision(spec, expected.pixels)

    def worst(region: np.ndarray) -> float:
        error = float(errors[region].max(initial=0))
        return float(round(error)) if abs(error - round(error)) <= precision else round(error, 3)

    mask_ok = not spec.tensor.mask or (
        output.mask is not None and np.array_equal(output.mask, inside)
    )
    return Comparison(
        where, output.geometry, True, worst(~inside), mask_ok, worst(inside), tolerance
    )


def _precision(spec: Spec, pixels: np.ndarray) -> float:
    """How finely the tensor's type holds a grey level."""
    if spec.tensor.dtype == "uint8":
        return 0
    step = float(np.spacing(np.abs(pixels).max())) * max(spec.tensor.std) * spec.tensor.divide_by
    return step + 1e-3
