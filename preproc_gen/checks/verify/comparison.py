"""One output against the reference: geometry, padding and content, each by itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.reference.decode import Decoded
from preproc_gen.reference.geometry import Placement
from preproc_gen.reference.pixels import preprocess, to_levels, with_border
from preproc_gen.spec.model import Spec

# The worst error of each filter in grey levels, as measured on noise.
TOLERANCES = {
    "opencv_linear": 1,
    "opencv_cubic": 1,
    "opencv_area": 0,
    "opencv_area_linear": 0,
    "opencv_nearest": 0,
    "pillow_bilinear": 2,
    "pillow_bicubic": 2,
    "pillow12_bicubic": 2,
    "pillow_lanczos": 2,
    "pillow12_lanczos": 2,
    "pillow_nearest": 0,
    "torchvision_bilinear": 1,
    "torchvision_antialias": 1,
}
# nvJPEG's inverse DCT is not libjpeg's. This is what nvImageCodec's own tests allow.
GPU_JPEG_LEEWAY = 6
# In grey levels.
_NOISE, _SCALE_PRECISION, _ROUNDING_BIAS = 1e-3, 0.02, 0.6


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
    tolerance: float
    # The four more numbers of a clip's or a volume's geometry.
    depth: tuple[int, ...] = ()
    # Against a transform: how far a whole channel is shifted, where that is more than rounding.
    bias: float = 0

    @property
    def wanted(self) -> tuple[int, ...]:
        return (*self.expected, *self.depth)

    @property
    def geometry_ok(self) -> bool:
        return self.shape_ok and self.actual == self.wanted

    @property
    def padding_ok(self) -> bool:
        return self.padding_error == 0 and self.mask_ok

    @property
    def content_ok(self) -> bool:
        within = self.content_error is not None and self.content_error <= self.tolerance
        return within and not self.bias

    @property
    def ok(self) -> bool:
        return self.geometry_ok and self.padding_ok and self.content_ok


def compare(
    spec: Spec,
    image: Decoded,
    output: Output,
    on_gpu: bool = False,
    theirs: np.ndarray | None = None,
) -> Comparison:
    """`theirs` is the user's own transform of the image, to stand in for the reference."""
    expected = preprocess(spec, image.rgb, image.size)
    where, depth = expected.placement, expected.depth
    pixels = expected.pixels if theirs is None else theirs
    resized = where.source != where.resized or (
        spec.input == "volume" and depth.source_depth != depth.resized_depth
    )
    by_nvjpeg = on_gpu and image.is_jpeg and spec.input == "encoded"
    decoding_leeway = image.tolerance + (GPU_JPEG_LEEWAY if by_nvjpeg else 0)
    tolerance: float = decoding_leeway + (TOLERANCES[spec.resize.filter] if resized else 0)
    found = partial(Comparison, where, output.geometry, depth=expected.geometry[8:])
    if (output.pixels.shape, output.pixels.dtype) != (pixels.shape, expected.pixels.dtype):
        return found(False, None, False, None, tolerance)

    inside = expected.mask().reshape(depth.canvas_depth, *where.canvas)
    wanted, actual = (
        to_levels(each, spec.tensor).reshape(*inside.shape, -1) for each in (pixels, output.pixels)
    )
    precision, exact = _precision(spec, expected.pixels), ~inside
    if theirs is not None:
        # A transform that works in floats does not round to grey levels, and a tensor's scale is
        # known only as finely as the spec spells it.
        precision = max(precision, _SCALE_PRECISION)
        tolerance += 0.5 * bool(np.abs(wanted - wanted.round())[inside].max() > precision)
        exact &= spec.pad.border == "constant"
    elif {spec.pad.border, spec.pad.depth_border or "constant"} != {"constant"}:
        # Such a border must be an exact copy of the content that was produced.
        content = np.ascontiguousarray(actual[(depth.content, *where.content)])
        copied = with_border(spec, content, where, depth, (np.nan,) * content.shape[3])
        wanted = np.where(inside[..., None] | np.isnan(copied), wanted, copied)
    by_channel = np.moveaxis(np.abs(actual - wanted), 3, 0)
    errors = np.nan_to_num(reduce(np.maximum, by_channel), nan=255, posinf=255)
    if spec.input_dtype == "float32":
        # Floats have no levels, so theirs are 65,535 steps up to the largest value.
        step = max(float(np.abs(wanted).max()), 1e-30) / 65535
        errors, precision = errors / step, (precision - _NOISE) / step + 0.02

    def worst(region: np.ndarray) -> float:
        error = float(errors[region].max(initial=0))
        nearest = round(error) if theirs is None else round(2 * error) / 2
        return float(nearest) if abs(error - nearest) <= precision else round(error, 3)

    mask_ok = not spec.tensor.mask or (
        output.mask is not None and np.array_equal(output.mask, expected.mask())
    )
    bias = _bias((actual - wanted)[inside]) if theirs is not None and not decoding_leeway else 0
    return found(True, worst(exact), mask_ok, worst(~exact), tolerance, bias=bias)


def _bias(errors: np.ndarray) -> float:
    """A mean that is a little off hides within a filter's tolerance, but not in the average."""
    bias = float(np.abs(errors.mean(axis=0)).max())
    return round(bias, 2) if bias > _ROUNDING_BIAS else 0


def _precision(spec: Spec, pixels: np.ndarray) -> float:
    """How finely the tensor's type holds a grey level."""
    if spec.tensor.dtype == "uint8":
        return 0
    step = float(np.spacing(np.abs(pixels).max())) * max(spec.tensor.std) * spec.tensor.divide_by
    return step + _NOISE
