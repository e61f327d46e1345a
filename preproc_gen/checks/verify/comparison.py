"""This module compares one output with its baseline in geometry, padding and content."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.reference.decode import Decoded
from preproc_gen.reference.geometry import Placement
from preproc_gen.reference.pixels import Expected, preprocess, to_levels, with_border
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
# nvJPEG's inverse DCT is not libjpeg's. nvImageCodec's own tests allow this many grey levels.
GPU_JPEG_TOLERANCE = 6
# The error of computing in float32, in grey levels.
_ARITHMETIC_NOISE = 1e-3
# A mean and std that were recovered from a user's transform are exact to this many grey levels.
_SCALE_PRECISION = 0.02
# Rounding can shift the mean of a channel by half a grey level. A larger shift is a fault.
_MAX_ROUNDING_BIAS = 0.6


@dataclass(frozen=True)
class Output:
    """Holds what the preprocessing returned for one image."""

    pixels: np.ndarray
    geometry: tuple[int, ...]
    mask: np.ndarray | None

    @classmethod
    def of(cls, outputs: Mapping[str, np.ndarray]) -> "Output":
        """Return the pixels, the geometry and the mask among one image's output tensors."""
        geometry = tuple(np.ravel(outputs.get(tensors.GEOMETRY, ())).tolist())
        return cls(outputs[tensors.PIXELS], geometry, outputs.get(tensors.MASK))

    def equals(self, other: "Output") -> bool:
        """Return whether both outputs are the same, bit for bit."""
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Comparison:
    """Holds the result for one output. Errors are in grey levels, or None for a wrong shape."""

    # The expected and the actual values of the `geometry` output.
    wanted: tuple[int, ...]
    actual: tuple[int, ...]
    tolerance: float
    # The last four values of `wanted`, for a clip or a volume.
    depth: tuple[int, ...] = ()
    # Whether the tensor has the right shape and type. If not, nothing below was measured.
    shape_ok: bool = False
    mask_ok: bool = False
    padding_error: float | None = None
    content_error: float | None = None
    # Against a transform: how far a whole channel is shifted, if by more than rounding explains.
    bias: float = 0

    @property
    def expected(self) -> Placement:
        """Return where the image should lie on the canvas."""
        return Placement(*self.wanted[:8])

    @property
    def geometry_ok(self) -> bool:
        """Return whether the tensor's shape and the `geometry` output are exactly right."""
        return self.shape_ok and self.actual == self.wanted

    @property
    def padding_ok(self) -> bool:
        """Return whether the padding and the mask are exactly right."""
        return self.padding_error == 0 and self.mask_ok

    @property
    def content_ok(self) -> bool:
        """Return whether the image's pixels are within the tolerance, with no shifted channel."""
        is_within = self.content_error is not None and self.content_error <= self.tolerance
        return is_within and not self.bias

    @property
    def ok(self) -> bool:
        """Return whether the output passes every check."""
        return self.geometry_ok and self.padding_ok and self.content_ok


def compare(
    spec: Spec,
    image: Decoded,
    output: Output,
    on_gpu: bool = False,
    transformed: np.ndarray | None = None,
) -> Comparison:
    """Compare an output with the reference's output for the same image.

    If `transformed` is given, it replaces the reference's pixels. It is the tensor that the user's
    training transform made of the image.
    """
    expected = preprocess(spec, image.rgb, image.size)
    decoding_tolerance = image.tolerance
    if on_gpu and image.is_jpeg and spec.input == "encoded":
        decoding_tolerance += GPU_JPEG_TOLERANCE
    tolerance: float = decoding_tolerance + _filter_tolerance(spec, expected)
    depth = tuple(expected.depth) if spec.axes == 3 else ()
    comparison = Comparison(expected.geometry, output.geometry, tolerance, depth)
    baseline = expected.pixels if transformed is None else transformed
    if output.pixels.shape != baseline.shape or output.pixels.dtype != expected.pixels.dtype:
        return comparison

    is_content = expected.mask().reshape(expected.depth.canvas_depth, *expected.placement.canvas)
    must_be_exact = ~is_content
    wanted = to_levels(baseline, spec.tensor).reshape(*is_content.shape, -1)
    actual = to_levels(output.pixels, spec.tensor).reshape(*is_content.shape, -1)
    precision, bias = _precision(spec, expected.pixels), 0.0
    if transformed is None:
        wanted = _with_copied_border(spec, expected, wanted, actual, is_content)
    else:
        precision = max(precision, _SCALE_PRECISION)
        if np.abs(wanted - wanted.round())[is_content].max() > precision:
            # The transform works in floats, and does not round to grey levels as the engines do.
            tolerance += 0.5
        # A border that copies the content has the content's errors.
        must_be_exact &= spec.pad.border == "constant"
        if not decoding_tolerance:
            bias = _bias((actual - wanted)[is_content])

    differences = np.abs(actual - wanted)
    if transformed is None and spec.tensor.dtype == "float16" and spec.input_dtype != "uint8":
        before_rounding = _errors_before_float16(spec, image, output).reshape(differences.shape)
        differences[is_content] = np.minimum(differences, before_rounding)[is_content]
    # Reducing one channel at a time is much faster than max(axis=3).
    errors = reduce(np.maximum, np.moveaxis(differences, 3, 0))
    errors = np.nan_to_num(errors, nan=255, posinf=255)
    if spec.input_dtype == "float32":
        # Floats have no grey levels, so count in 65,535 steps up to the largest value.
        step = max(float(np.abs(wanted).max()), 1e-30) / 65535
        errors, precision = errors / step, (precision - _ARITHMETIC_NOISE) / step + 0.02
    # Errors are reported in whole grey levels, or in half levels against a transform.
    unit = 1 if transformed is None else 0.5
    has_right_mask = output.mask is not None and np.array_equal(output.mask, expected.mask())
    return replace(
        comparison,
        tolerance=tolerance,
        shape_ok=True,
        mask_ok=has_right_mask or not spec.tensor.mask,
        padding_error=_worst_error(errors[must_be_exact], unit, precision),
        content_error=_worst_error(errors[~must_be_exact], unit, precision),
        bias=bias,
    )


def _errors_before_float16(spec: Spec, image: Decoded, output: Output) -> np.ndarray:
    """Return the smallest error that each value can have had before it was rounded to float16.

    One step of a float16 can span dozens of a 16-bit input's levels. Two values that differ by one
    level may round to different steps, so the rounded values overstate the error.
    """
    unrounded = preprocess(spec.changed("tensor", dtype="float32"), image.rgb, image.size).pixels
    values = output.pixels.astype(np.float32)
    half_step = np.spacing(np.abs(output.pixels)).astype(np.float32) / 2
    nearest_possible = np.clip(unrounded, values - half_step, values + half_step)
    return np.abs(to_levels(nearest_possible, spec.tensor) - to_levels(unrounded, spec.tensor))


def _filter_tolerance(spec: Spec, expected: Expected) -> int:
    """Return the filter's tolerance, or 0 for an input that is not resized."""
    placement, depth = expected.placement, expected.depth
    is_resized_in_depth = spec.input == "volume" and depth.source_depth != depth.resized_depth
    is_resized = placement.source != placement.resized or is_resized_in_depth
    return TOLERANCES[spec.resize.filter] if is_resized else 0


def _with_copied_border(
    spec: Spec, expected: Expected, wanted: np.ndarray, actual: np.ndarray, is_content: np.ndarray
) -> np.ndarray:
    """Return `wanted`, with any border that copies pixels made from the actual content.

    The content may be off by its tolerance, but such a border must copy it exactly.
    """
    if spec.pad.border == "constant" and spec.pad.depth_border in (None, "constant"):
        return wanted
    placement, depth = expected.placement, expected.depth
    content = np.ascontiguousarray(actual[(depth.content, *placement.content)])
    # NaN marks the padding that is constant.
    copied = with_border(spec, content, placement, depth, (np.nan,) * content.shape[3])
    return np.where(is_content[..., None] | np.isnan(copied), wanted, copied)


def _worst_error(errors: np.ndarray, unit: float, precision: float) -> float:
    """Return the largest error, as a multiple of `unit` if it is within `precision` of one."""
    error = float(errors.max(initial=0))
    nearest = float(round(error / unit) * unit)
    return nearest if abs(error - nearest) <= precision else round(error, 3)


def _bias(errors: np.ndarray) -> float:
    """Return the largest mean error of a channel, which shows a slightly wrong `tensor.mean`."""
    bias = float(np.abs(errors.mean(axis=0)).max())
    return round(bias, 2) if bias > _MAX_ROUNDING_BIAS else 0


def _precision(spec: Spec, pixels: np.ndarray) -> float:
    """Return the rounding error of the tensor's data type, in grey levels."""
    if spec.tensor.dtype == "uint8":
        return 0
    spacing = float(np.spacing(np.abs(pixels).max()))
    return spacing * max(spec.tensor.std) * spec.tensor.divide_by + _ARITHMETIC_NOISE
