"""This module resizes with each filter by calling the library that the filter is named after."""

import cv2
import numpy as np
from PIL import Image

OPENCV_FILTERS = {
    "opencv_linear": cv2.INTER_LINEAR,
    "opencv_cubic": cv2.INTER_CUBIC,
    "opencv_area": cv2.INTER_AREA,
    "opencv_nearest": cv2.INTER_NEAREST,
}
PILLOW_FILTERS = {
    "pillow_bilinear": Image.Resampling.BILINEAR,
    "pillow_bicubic": Image.Resampling.BICUBIC,
    "pillow12_bicubic": Image.Resampling.BICUBIC,
    "pillow_lanczos": Image.Resampling.LANCZOS,
    "pillow12_lanczos": Image.Resampling.LANCZOS,
    "pillow_nearest": Image.Resampling.NEAREST,
}
# torchvision computes these in floating point, and rounds only at the end.
_FLOAT_EQUIVALENTS = {
    "torchvision_bilinear": "opencv_linear",
    "torchvision_antialias": "pillow_bilinear",
}


def rounded_to(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    """Convert the values to this type, rounding and clipping them for an unsigned one."""
    if dtype.kind == "u":
        values = values.round().clip(0, np.iinfo(dtype).max)
    return values.astype(dtype)


def resized(image: np.ndarray, size: tuple[int, int], name: str) -> np.ndarray:
    """Return an image [height, width, channels] resized to a height and width."""
    if name == "opencv_area_linear":
        grows = np.greater(size, image.shape[:2]).any()
        name = "opencv_linear" if grows else "opencv_area"
    if name in _FLOAT_EQUIVALENTS or (name in PILLOW_FILTERS and image.dtype == np.uint16):
        floats = resized(image.astype(np.float32), size, _FLOAT_EQUIVALENTS.get(name, name))
        return rounded_to(image.dtype, floats)
    if image.shape[2] == 3 and (name in OPENCV_FILTERS or image.dtype == np.uint8):
        return _resize_with_library(image, size, name)
    return np.dstack(
        [_resize_with_library(plane, size, name) for plane in np.moveaxis(image, 2, 0)]
    )


def _resize_with_library(image: np.ndarray, size: tuple[int, int], name: str) -> np.ndarray:
    rows, columns = size
    if name in OPENCV_FILTERS:
        return cv2.resize(image, (columns, rows), interpolation=OPENCV_FILTERS[name])
    # Pillow's two passes are spelled out, so that their order does not depend on its version.
    height, width = image.shape[:2]
    follows_pillow_13 = name in ("pillow_bicubic", "pillow_lanczos")
    height_first = follows_pillow_13 and height - rows > max(0, 2 * (width - columns))
    halfway = (width, rows) if height_first else (columns, height)
    kernel = PILLOW_FILTERS[name]
    return np.asarray(
        Image.fromarray(image).resize(halfway, kernel).resize((columns, rows), kernel)
    )


def gray(rgb: np.ndarray, formula: str) -> np.ndarray:
    """Return one grey channel, by Pillow's or OpenCV's formula."""
    if formula == "pillow" and rgb.dtype == np.uint8:
        return np.asarray(Image.fromarray(rgb).convert("L"))[..., None]
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None]
