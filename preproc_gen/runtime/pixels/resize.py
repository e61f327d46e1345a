"""This module resizes the source. Where it can, it computes only the part that a crop keeps."""

import cv2
import numpy as np
from PIL import Image

from .geometry import Axes, Axis
from .settings import Settings

try:
    import cykooz_resizer as simd
except ModuleNotFoundError:
    # It has no wheel for ARM Linux, where Pillow does the same work more slowly.
    simd = None

_OPENCV_FILTERS = {
    "opencv_linear": cv2.INTER_LINEAR,
    "opencv_cubic": cv2.INTER_CUBIC,
    "opencv_area": cv2.INTER_AREA,
    "opencv_area_linear": cv2.INTER_AREA,
    "opencv_nearest": cv2.INTER_NEAREST,
    "torchvision_bilinear": cv2.INTER_LINEAR,
}
# These two tables are indexed by the last word of a filter's name.
_PILLOW_KERNELS = {
    "bilinear": Image.Resampling.BILINEAR,
    "antialias": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}
_SIMD_KERNELS = {
    "bilinear": "bilinear",
    "antialias": "bilinear",
    "bicubic": "catmull_rom",
    "lanczos": "lanczos3",
}
# A very thin image grows huge before its crop. Past this size, and for the filters below, this
# module's own numpy code takes the place of OpenCV, because it computes only the cropped part.
_MAX_PIXELS_BEFORE_CROP = 17_000_000
_NUMPY_FILTERS = ("opencv_linear", "opencv_cubic", "torchvision_bilinear")
_SIMD_RESIZER = simd and simd.Resizer()
_VERTICAL, _HORIZONTAL = 0, 1


def visible_part(settings: Settings, stack: np.ndarray, axes: Axes) -> np.ndarray:
    """Return the resized and cropped stack, in the source's type. It may be a view of `stack`."""
    if settings.input in ("volume", "signal"):
        return _resize_with_numpy(stack, axes, settings.resize.filter)
    frames = [_resize_frame(settings, frame, axes.height, axes.width) for frame in stack]
    return frames[0][None] if len(frames) == 1 else np.stack(frames)


def _resize_frame(settings: Settings, image: np.ndarray, rows: Axis, columns: Axis) -> np.ndarray:
    filter_name = settings.resize.filter
    if image.shape[:2] == (rows.resized, columns.resized):
        return image[rows.kept, columns.kept]
    if filter_name in _OPENCV_FILTERS:
        return _resize_with_opencv(image, rows, columns, filter_name)
    if simd and settings.smooths and settings.channels in (1, 3):
        return _resize_with_simd(image, rows, columns, filter_name)
    planes = np.moveaxis(image, 2, 0)
    return np.dstack([_resize_with_pillow(plane, rows, columns, filter_name) for plane in planes])


def _resize_with_opencv(
    image: np.ndarray, rows: Axis, columns: Axis, filter_name: str
) -> np.ndarray:
    height, width, channels = image.shape
    interpolation = _OPENCV_FILTERS[filter_name]
    if filter_name == "opencv_area_linear" and (columns.resized > width or rows.resized > height):
        interpolation = cv2.INTER_LINEAR
    is_cropped = rows.resized > rows.canvas or columns.resized > columns.canvas
    is_huge = rows.resized * columns.resized > _MAX_PIXELS_BEFORE_CROP
    if is_cropped and is_huge and filter_name in _NUMPY_FILTERS:
        # Under decode.reduced, the decoded image is smaller than the axes' source.
        axes = Axes(Axis(1, 1, 0, 1), rows._replace(source=height), columns._replace(source=width))
        return _resize_with_numpy(image[None], axes, filter_name)[0]
    ratio, remainder = divmod(height, rows.resized)
    if interpolation == cv2.INTER_LINEAR and remainder == 0 and ratio % 2 == 1:
        # At an odd whole ratio, as from 1080 to 360, each output row is an exact copy of one
        # source row. Skipping the other rows saves time, and gives the same result.
        image = image[ratio // 2 :: ratio]
    size = (columns.resized, rows.resized)
    # Some of OpenCV's filters take at most four channels.
    groups = [
        cv2.resize(image[..., first : first + 4], size, interpolation=interpolation)
        for first in range(0, channels, 4)
    ]
    resized = np.dstack(groups) if len(groups) > 1 else np.atleast_3d(groups[0])
    return resized[rows.kept, columns.kept]


def _pillow_passes(
    shape: tuple[int, ...], rows: Axis, columns: Axis, filter_name: str
) -> list[tuple[int, Axis]]:
    """Return the direction and the axis of Pillow's two passes, in Pillow's order.

    Each pass rounds and clips, so the order changes the result. Pillow 12 always resizes the width
    first. Pillow 13 resizes the height first when that shrinks much more than the width. The
    bicubic and Lanczos filters follow Pillow 13 here, and the others follow Pillow 12.
    """
    lost_rows, lost_columns = shape[0] - rows.resized, shape[1] - columns.resized
    if filter_name in ("pillow_bicubic", "pillow_lanczos") and lost_rows > max(2 * lost_columns, 0):
        return [(_VERTICAL, rows), (_HORIZONTAL, columns)]
    return [(_HORIZONTAL, columns), (_VERTICAL, rows)]


def _pass_size_and_box(
    size: tuple[int, int], direction: int, axis: Axis
) -> tuple[tuple[int, int], tuple[float, float, float, float]]:
    """Return the output size of one pass, and the box of its input that it reads.

    A size is a width and a height. The box is a left, a top, a right and a bottom.
    """
    width, height = size
    kept = axis.kept
    length = width if direction == _HORIZONTAL else height
    start, end = kept.start * length / axis.resized, kept.stop * length / axis.resized
    if direction == _HORIZONTAL:
        return (kept.stop - kept.start, height), (start, 0, end, height)
    return (width, kept.stop - kept.start), (0, start, width, end)


def _resize_with_simd(image: np.ndarray, rows: Axis, columns: Axis, filter_name: str) -> np.ndarray:
    """Resize as Pillow does, but several times faster. A colour result has four channels."""
    if image.shape[2] == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    # Pillow wraps CMYK without a copy, and the resizer treats all four of its channels alike.
    mode = "L" if image.shape[2] == 1 else "CMYK"
    height, width, _ = image.shape
    source = Image.frombuffer(mode, (width, height), np.ascontiguousarray(image), "raw", mode, 0, 1)
    kernel = getattr(simd.FilterType, _SIMD_KERNELS[filter_name.rpartition("_")[2]])
    algorithm = simd.ResizeAlg.convolution(kernel)
    for direction, axis in _pillow_passes(image.shape, rows, columns, filter_name):
        size, (left, top, right, bottom) = _pass_size_and_box(source.size, direction, axis)
        box = simd.CropBox(left, top, _safe_length(left, right), _safe_length(top, bottom))
        target = Image.new(mode, size, None)
        _SIMD_RESIZER.resize_pil(source, target, simd.ResizeOptions(algorithm, crop_box=box))
        source = target
    return np.atleast_3d(np.asarray(source))


def _safe_length(start: float, end: float) -> float:
    """Return `end - start`, such that adding it to `start` never passes `end` by rounding."""
    length = end - start
    return length if start + length <= end else float(np.nextafter(length, 0))


def _resize_with_pillow(
    plane: np.ndarray, rows: Axis, columns: Axis, filter_name: str
) -> np.ndarray:
    kernel = _PILLOW_KERNELS[filter_name.rpartition("_")[2]]
    image = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    if kernel == Image.Resampling.NEAREST:
        resized = np.asarray(image.resize((columns.resized, rows.resized), kernel))
        return resized[rows.kept, columns.kept].astype(plane.dtype)
    for direction, axis in _pillow_passes(plane.shape, rows, columns, filter_name):
        size, box = _pass_size_and_box(image.size, direction, axis)
        image = image.resize(size, kernel, box)
    return _round_to(plane.dtype, np.asarray(image))


def _resize_with_numpy(stack: np.ndarray, axes: Axes, filter_name: str) -> np.ndarray:
    """Resize along depth, height and width in turn, computing only what the crop keeps."""
    values = stack
    # The axis that shrinks most goes first, which keeps the intermediate results small.
    for index in np.argsort([axis.canvas / axis.source for axis in axes]).tolist():
        axis = axes[index]
        if axis.source == axis.resized:
            earlier_axes = [slice(None)] * index
            values = values[(*earlier_axes, axis.kept)]
        elif filter_name == "opencv_nearest":
            values = values.take(np.arange(axis.resized) * axis.source // axis.resized, index)
        else:
            along_axis = [1, 1, 1, 1]
            along_axis[index] = -1
            terms = (
                values.take(positions, index) * weights.reshape(along_axis)
                for positions, weights in _filter_taps(axis, filter_name)
            )
            values = np.asarray(sum(terms))
    return _round_to(stack.dtype, values)


def _filter_taps(axis: Axis, filter_name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the source positions and the weights of each of the filter's taps.

    A tap is one of the two or four neighbours that an output value is a weighted sum of. Each
    array has a value for each output position that the crop keeps.
    """
    is_cubic = filter_name == "opencv_cubic"
    kept = np.arange(axis.kept.start, axis.kept.stop)
    centres = (kept + 0.5) * axis.source / axis.resized - 0.5
    taps = []
    for step in (-1, 0, 1, 2) if is_cubic else (0, 1):
        positions = np.floor(centres) + step
        distance = np.abs(centres - positions)
        weights = 1 - distance
        if is_cubic:
            # This is OpenCV's cubic kernel, whose parameter is -0.75.
            inner = (1.25 * distance - 2.25) * distance**2 + 1
            outer = -0.75 * (distance - 1) * (distance - 2) ** 2
            weights = np.where(distance <= 1, inner, outer)
        taps.append((positions.clip(0, axis.source - 1).astype(int), weights.astype(np.float32)))
    return taps


def _round_to(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    if dtype.kind == "u" and values.dtype.kind == "f":
        values = np.rint(values).clip(0, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)
