"""The tensor that training code would compute."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from preproc_gen.reference.geometry import Placement, place
from preproc_gen.spec.model import Spec, Tensor

_OPENCV_FILTERS = {"opencv_linear": cv2.INTER_LINEAR, "opencv_cubic": cv2.INTER_CUBIC}
_PILLOW_FILTERS = {
    "pillow_bilinear": Image.Resampling.BILINEAR,
    "pillow_bicubic": Image.Resampling.BICUBIC,
    "pillow12_bicubic": Image.Resampling.BICUBIC,
}
_BORDERS = {
    "constant": cv2.BORDER_CONSTANT,
    "reflect": cv2.BORDER_REFLECT_101,
    "symmetric": cv2.BORDER_REFLECT,
    "replicate": cv2.BORDER_REPLICATE,
    "circular": cv2.BORDER_WRAP,
}


@dataclass(frozen=True)
class Expected:
    pixels: np.ndarray
    placement: Placement


def preprocess(spec: Spec, rgb: np.ndarray) -> Expected:
    where = place(spec, *rgb.shape[:2])
    image = _resized(rgb, where, spec.resize.filter)
    top, left = max(-where.top, 0), max(-where.left, 0)
    image = image[top : top + where.canvas_height, left : left + where.canvas_width]
    fill = spec.pad.fill_rgb
    if spec.tensor.color == "bgr":
        image, fill = image[..., ::-1], fill[::-1]
    if spec.pad.after_normalize:
        values = add_border(_normalized(image, spec.tensor), where, spec.pad.border, fill)
    else:
        values = _normalized(add_border(image, where, spec.pad.border, fill), spec.tensor)
    if spec.tensor.layout == "chw":
        values = values.transpose(2, 0, 1)
    return Expected(np.ascontiguousarray(values, spec.tensor.dtype), where)


def _resized(rgb: np.ndarray, where: Placement, name: str) -> np.ndarray:
    size = (where.resized_width, where.resized_height)
    if name in _OPENCV_FILTERS:
        return cv2.resize(rgb, size, interpolation=_OPENCV_FILTERS[name])
    # Pillow's two passes are spelled out, so that their order does not depend on its version.
    height, width = rgb.shape[:2]
    rows_lost, columns_lost = height - size[1], width - size[0]
    height_first = name == "pillow_bicubic" and rows_lost > max(0, 2 * columns_lost)
    halfway = (width, size[1]) if height_first else (size[0], height)
    kernel = _PILLOW_FILTERS[name]
    return np.asarray(Image.fromarray(rgb).resize(halfway, kernel).resize(size, kernel))


def add_border(
    content: np.ndarray, where: Placement, border: str, fill: tuple[float, ...]
) -> np.ndarray:
    rows, columns = where.content
    margins = (
        rows.start,
        where.canvas_height - rows.stop,
        columns.start,
        where.canvas_width - columns.stop,
    )
    return cv2.copyMakeBorder(content, *margins, _BORDERS[border], value=fill)


def _normalized(image: np.ndarray, tensor: Tensor) -> np.ndarray:
    table = (np.arange(256)[:, None] / tensor.divide_by - tensor.mean) / tensor.std
    return cv2.LUT(image, table[None])


def to_levels(pixels: np.ndarray, tensor: Tensor) -> np.ndarray:
    """A tensor back in grey levels: float64, HWC and RGB."""
    values = pixels.transpose(1, 2, 0) if tensor.layout == "chw" else pixels
    levels = values * np.multiply(tensor.std, tensor.divide_by)
    levels += np.multiply(tensor.mean, tensor.divide_by)
    return levels[..., ::-1] if tensor.color == "bgr" else levels
