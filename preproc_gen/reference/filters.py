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
# Each torchvision filter equals another library's filter when that runs on floats, because
# torchvision rounds only at the end.
_FLOAT_EQUIVALENTS = {
    "torchvision_bilinear": "opencv_linear",
    "torchvision_antialias": "pillow_bilinear",
}


def rounded_to(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    """Convert the values to this type, rounding and clipping them for an unsigned one."""
    if dtype.kind == "u":
        values = values.round().clip(0, np.iinfo(dtype).max)
    return values.astype(dtype)


def resize_image(image: np.ndarray, size: tuple[int, int], filter_name: str) -> np.ndarray:
    """Resize an image [height, width, channels] to `size`, which is a height and a width."""
    if filter_name == "opencv_area_linear":
        grows = np.greater(size, image.shape[:2]).any()
        filter_name = "opencv_linear" if grows else "opencv_area"
    is_16_bit_pillow = filter_name in PILLOW_FILTERS and image.dtype == np.uint16
    if filter_name in _FLOAT_EQUIVALENTS or is_16_bit_pillow:
        float_filter = _FLOAT_EQUIVALENTS.get(filter_name, filter_name)
        floats = resize_image(image.astype(np.float32), size, float_filter)
        return rounded_to(image.dtype, floats)
    if filter_name in OPENCV_FILTERS:
        return _resize_with_opencv(image, size, filter_name)
    # Pillow resizes three channels together only in 8 bits.
    if image.shape[2] == 3 and image.dtype == np.uint8:
        return _resize_with_pillow(image, size, filter_name)
    channels = np.moveaxis(image, 2, 0)
    return np.dstack([_resize_with_pillow(channel, size, filter_name) for channel in channels])


def _resize_with_opencv(image: np.ndarray, size: tuple[int, int], filter_name: str) -> np.ndarray:
    # The area filter takes at most four channels, and rounds a two-channel image differently from
    # two single channels. So up to four channels are resized together, as they are in training.
    parts = np.split(image, range(4, image.shape[2], 4), axis=2)
    interpolation = OPENCV_FILTERS[filter_name]
    return np.dstack([cv2.resize(part, size[::-1], interpolation=interpolation) for part in parts])


def _resize_with_pillow(image: np.ndarray, size: tuple[int, int], filter_name: str) -> np.ndarray:
    new_height, new_width = size
    # Pillow resizes one axis at a time, and rounds in between. Pillow 12 starts with the width.
    # Pillow 13 starts with the height if that shrinks over twice as much as the width. The passes
    # are separate calls here, so that their order does not depend on the installed version.
    height, width = image.shape[:2]
    follows_pillow_13 = filter_name in ("pillow_bicubic", "pillow_lanczos")
    height_shrinks_more = height - new_height > max(0, 2 * (width - new_width))
    resample = PILLOW_FILTERS[filter_name]
    if follows_pillow_13 and height_shrinks_more:
        first_pass = Image.fromarray(image).resize((width, new_height), resample)
    else:
        first_pass = Image.fromarray(image).resize((new_width, height), resample)
    return np.asarray(first_pass.resize((new_width, new_height), resample))


def gray(rgb: np.ndarray, formula: str) -> np.ndarray:
    """Return one grey channel, by Pillow's or OpenCV's formula."""
    if formula == "pillow" and rgb.dtype == np.uint8:
        return np.asarray(Image.fromarray(rgb).convert("L"))[..., None]
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[..., None]
