"""The usual ways to do a spec's preprocessing, and the floor under all of them."""

import io
from collections.abc import Callable

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from preproc_gen.reference.filters import OPENCV_FILTERS, PILLOW_FILTERS
from preproc_gen.reference.geometry import place
from preproc_gen.spec.model import Spec

Way = Callable[[np.ndarray], np.ndarray]


def floor() -> Way:
    """The fastest exact decoding, into a buffer that is used again."""
    room = np.empty(0, np.uint8)

    def decode(file: np.ndarray) -> np.ndarray:
        nonlocal room
        try:
            return simplejpeg.decode_jpeg(file, buffer=room)
        except ValueError:
            pixels = np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR))
            room = np.empty(max(pixels.size, room.size), np.uint8)
            return pixels

    return decode


def _normalized(
    pixels: np.ndarray, divisor: float, mean: np.ndarray, std: np.ndarray
) -> np.ndarray:
    values = pixels.astype(np.float32)
    if divisor != 1:
        values /= divisor
    if mean.any() or (std != 1).any():
        values -= mean
        values /= std
    return values


def by_library(spec: Spec) -> Way:
    """In the library of the spec's filter, and then NumPy, as training code writes it."""
    tensor, name = spec.tensor, spec.resize.filter
    from_bgr = name not in PILLOW_FILTERS
    fill = spec.fill[:: -1 if from_bgr else 1]
    mean, std = (np.array(each, np.float32) for each in (spec.mean, spec.std))
    if tensor.layout == "chw":
        mean, std = mean[:, None, None], std[:, None, None]

    def prepare(file: np.ndarray) -> np.ndarray:
        if from_bgr:
            image = np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR))
            where = place(spec, *image.shape[:2])
            if where.resized != where.source:
                way = OPENCV_FILTERS.get(name, cv2.INTER_LINEAR)
                image = cv2.resize(image, where.resized[::-1], interpolation=way)
        else:
            opened = Image.open(io.BytesIO(file.tobytes()))
            picture = opened if opened.mode == "RGB" else opened.convert("RGB")
            where = place(spec, picture.height, picture.width)
            image = np.asarray(picture.resize(where.resized[::-1], PILLOW_FILTERS[name]))
        margins = (where.top, where.bottom, where.left, where.right)
        if spec.crop:
            image = image[-where.top :, -where.left :][: spec.crop.height, : spec.crop.width]
        elif spec.pads and not spec.pad.after_normalize:
            image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=fill)
        image = image[..., ::-1] if from_bgr != (tensor.color == "bgr") else image
        values = np.ascontiguousarray(image.transpose(2, 0, 1) if tensor.layout == "chw" else image)
        values = (
            values if tensor.dtype == "uint8" else _normalized(values, tensor.divide_by, mean, std)
        )
        if spec.pads and spec.pad.after_normalize:
            widths = [margins[:2], margins[2:]]
            widths.insert(0 if tensor.layout == "chw" else 2, (0, 0))
            values = np.pad(values, widths)
        return values.astype(tensor.dtype, copy=False)

    return prepare
