"""The part of the resized source that shows on the canvas."""

import cv2
import numpy as np
from PIL import Image

from .geometry import Axes, Axis
from .settings import Settings

try:
    import cykooz_resizer as vectorised
except ModuleNotFoundError:
    # It has no wheel for ARM Linux.
    vectorised = None

_OPENCV = {
    "opencv_linear": cv2.INTER_LINEAR,
    "opencv_cubic": cv2.INTER_CUBIC,
    "opencv_area": cv2.INTER_AREA,
    "opencv_area_linear": cv2.INTER_AREA,
    "opencv_nearest": cv2.INTER_NEAREST,
    "torchvision_bilinear": cv2.INTER_LINEAR,
}
# By the last word of the filter's name: Pillow's own, and its vectorised equal.
_PILLOW = {
    "bilinear": (Image.Resampling.BILINEAR, "bilinear"),
    "antialias": (Image.Resampling.BILINEAR, "bilinear"),
    "bicubic": (Image.Resampling.BICUBIC, "catmull_rom"),
    "lanczos": (Image.Resampling.LANCZOS, "lanczos3"),
    "nearest": (Image.Resampling.NEAREST, ""),
}
# Past this, a sliver is interpolated only where the crop keeps it.
_MOST_PIXELS_BEFORE_CROP = 17_000_000
_WINDOWED = ("opencv_linear", "opencv_cubic", "torchvision_bilinear")
_RESIZER = vectorised and vectorised.Resizer()


def visible_part(settings: Settings, stack: np.ndarray, axes: Axes) -> np.ndarray:
    """[depth, height, width, channels], in the source's type. It may be a view of the source."""
    if settings.input in ("volume", "signal"):
        return _interpolated(stack, axes, settings.resize.filter)
    frames = [_plane(settings, frame, axes.height, axes.width) for frame in stack]
    return frames[0][None] if len(frames) == 1 else np.stack(frames)


def _plane(settings: Settings, image: np.ndarray, rows: Axis, columns: Axis) -> np.ndarray:
    name = settings.resize.filter
    if image.shape[:2] == (rows.resized, columns.resized):
        return image[rows.kept, columns.kept]
    if name in _OPENCV:
        return _by_opencv(image, rows, columns, name)
    if vectorised and settings.smooths and settings.channels in (1, 3):
        return _vectorised(image, rows, columns, name)
    planes = [_by_pillow(plane, rows, columns, name) for plane in np.moveaxis(image, 2, 0)]
    return np.dstack(planes)


def _by_opencv(image: np.ndarray, rows: Axis, columns: Axis, name: str) -> np.ndarray:
    (height, width, channels), way = image.shape, _OPENCV[name]
    size = (columns.resized, rows.resized)
    if name == "opencv_area_linear" and (size[0] > width or size[1] > height):
        way = cv2.INTER_LINEAR
    cropped = rows.resized > rows.canvas or columns.resized > columns.canvas
    if cropped and size[0] * size[1] > _MOST_PIXELS_BEFORE_CROP and name in _WINDOWED:
        reduced = Axes(
            Axis(1, 1, 0, 1), rows._replace(source=height), columns._replace(source=width)
        )
        return _interpolated(image[None], reduced, name)[0]
    step, rest = divmod(height, rows.resized)
    if way == cv2.INTER_LINEAR and step % 2 and not rest:
        # At an odd whole ratio, as from 1080 to 360, only the middle rows have any weight.
        image = image[step // 2 :: step]
    # Some of OpenCV's filters take no more than four channels.
    parts = [
        cv2.resize(image[..., start : start + 4], size, interpolation=way)
        for start in range(0, channels, 4)
    ]
    return (np.dstack(parts) if parts[1:] else np.atleast_3d(parts[0]))[rows.kept, columns.kept]


def _passes(shape: tuple[int, ...], rows: Axis, columns: Axis, name: str) -> list[tuple[int, Axis]]:
    """Each pass rounds and clips, so their order shows. From version 13, Pillow chooses it."""
    lost_rows, lost_columns = shape[0] - rows.resized, shape[1] - columns.resized
    tall = name in ("pillow_bicubic", "pillow_lanczos") and lost_rows > max(2 * lost_columns, 0)
    return [(0, rows), (1, columns)][:: 1 if tall else -1]


def _window(
    size: tuple[int, int], index: int, axis: Axis
) -> tuple[tuple[int, int], tuple[float, float, float, float]]:
    """One pass's width and height, and the left, top, right and bottom of what it reads."""
    length, kept = size[1 - index], axis.kept
    start, end = (edge * length / axis.resized for edge in (kept.start, kept.stop))
    if index:
        return (kept.stop - kept.start, size[1]), (start, 0, end, size[1])
    return (size[0], kept.stop - kept.start), (0, start, size[0], end)


def _vectorised(image: np.ndarray, rows: Axis, columns: Axis, name: str) -> np.ndarray:
    if image.shape[2] == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    # CMYK is four channels that are all treated alike, and Pillow wraps it without a copy.
    mode = "L" if image.shape[2] == 1 else "CMYK"
    height, width, _ = image.shape
    picture = Image.frombuffer(
        mode, (width, height), np.ascontiguousarray(image), "raw", mode, 0, 1
    )
    kernel = getattr(vectorised.FilterType, _PILLOW[name.rpartition("_")[2]][1])
    algorithm = vectorised.ResizeAlg.convolution(kernel)
    for index, axis in _passes(image.shape, rows, columns, name):
        size, (left, top, right, bottom) = _window(picture.size, index, axis)
        box = vectorised.CropBox(left, top, _within(left, right), _within(top, bottom))
        source, picture = picture, Image.new(mode, size, None)
        _RESIZER.resize_pil(source, picture, vectorised.ResizeOptions(algorithm, crop_box=box))
    return np.atleast_3d(np.asarray(picture))


def _within(start: float, end: float) -> float:
    """The length, or a hair less where its sum with the start would round past the end."""
    length = end - start
    return length if start + length <= end else float(np.nextafter(length, 0))


def _by_pillow(plane: np.ndarray, rows: Axis, columns: Axis, name: str) -> np.ndarray:
    way = _PILLOW[name.rpartition("_")[2]][0]
    picture = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    if way == Image.Resampling.NEAREST:
        whole = np.asarray(picture.resize((columns.resized, rows.resized), way))
        return whole[rows.kept, columns.kept].astype(plane.dtype)
    for index, axis in _passes(plane.shape, rows, columns, name):
        size, box = _window(picture.size, index, axis)
        picture = picture.resize(size, way, box)
    return _as_type(np.asarray(picture), plane.dtype)


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "u" and values.dtype.kind == "f":
        values = np.rint(values).clip(0, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)


def _taps(axis: Axis, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Source positions and their weights, for each position that shows."""
    places = np.arange(axis.kept.start, axis.kept.stop)
    centres = (places + 0.5) * axis.source / axis.resized - 0.5
    taps = []
    for step in (-1, 0, 1, 2) if name == "opencv_cubic" else (0, 1):
        positions = np.floor(centres) + step
        far = np.abs(centres - positions)
        weights = 1 - far
        if name == "opencv_cubic":
            near = (1.25 * far - 2.25) * far**2 + 1
            weights = np.where(far <= 1, near, -0.75 * (far - 1) * (far - 2) ** 2)
        taps.append((positions.clip(0, axis.source - 1).astype(int), weights.astype(np.float32)))
    return taps


def _interpolated(stack: np.ndarray, axes: Axes, name: str) -> np.ndarray:
    values = stack
    # What shrinks most goes first, so that nothing on the way is larger than both ends.
    for index in np.argsort([axis.canvas / axis.source for axis in axes]).tolist():
        axis = axes[index]
        if axis.source == axis.resized:
            values = values[(*[slice(None)] * index, axis.kept)]
        elif name == "opencv_nearest":
            values = values.take(np.arange(axis.resized) * axis.source // axis.resized, index)
        else:
            shape = [-1 if each == index else 1 for each in range(4)]
            parts = (
                values.take(positions, index) * weights.reshape(shape)
                for positions, weights in _taps(axis, name)
            )
            values = np.asarray(sum(parts))
    return _as_type(values, stack.dtype)
