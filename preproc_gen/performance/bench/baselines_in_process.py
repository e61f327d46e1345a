"""This module holds the usual ways to do a spec's preprocessing in a Python program."""

import io
from collections.abc import Callable

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from preproc_gen.reference.filters import OPENCV_FILTERS, PILLOW_FILTERS
from preproc_gen.reference.geometry import place
from preproc_gen.spec.model import Spec

# Turns a file's bytes into an array.
Prepare = Callable[[np.ndarray], np.ndarray]


def decode_only() -> Prepare:
    """Return a function that only decodes a file, in the fastest exact way.

    Its time is a lower bound for any preprocessing. It reuses one buffer for its results.
    """
    buffer = np.empty(0, np.uint8)

    def decode(file: np.ndarray) -> np.ndarray:
        nonlocal buffer
        try:
            return simplejpeg.decode_jpeg(file, buffer=buffer)
        except ValueError:
            # The buffer is too small, or the file is not a JPEG.
            pixels = np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR))
            buffer = np.empty(max(pixels.size, buffer.size), np.uint8)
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


def _padded_with_zeros(
    values: np.ndarray, margins: tuple[int, int, int, int], layout: str
) -> np.ndarray:
    """Pad a tensor. The margins are its top, bottom, left and right."""
    rows, columns, channels = margins[:2], margins[2:], (0, 0)
    if layout == "chw":
        return np.pad(values, [channels, rows, columns])
    return np.pad(values, [rows, columns, channels])


def by_library(spec: Spec) -> Prepare:
    """Return the preprocessing as training code writes it: in OpenCV or Pillow, then NumPy."""
    tensor, filter_name = spec.tensor, spec.resize.filter
    uses_opencv = filter_name not in PILLOW_FILTERS
    # OpenCV decodes to BGR, and Pillow to RGB.
    fill = spec.fill[::-1] if uses_opencv else spec.fill
    wants_bgr = tensor.color == "bgr"
    swaps_channels = uses_opencv != wants_bgr
    mean, std = (np.array(values, np.float32) for values in (spec.mean, spec.std))
    if tensor.layout == "chw":
        mean, std = mean[:, None, None], std[:, None, None]

    def prepare(file: np.ndarray) -> np.ndarray:
        if uses_opencv:
            image = np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR))
            placement = place(spec, *image.shape[:2])
            if placement.resized != placement.source:
                interpolation = OPENCV_FILTERS.get(filter_name, cv2.INTER_LINEAR)
                image = cv2.resize(image, placement.resized[::-1], interpolation=interpolation)
        else:
            opened = Image.open(io.BytesIO(file.tobytes()))
            picture = opened if opened.mode == "RGB" else opened.convert("RGB")
            placement = place(spec, picture.height, picture.width)
            image = np.asarray(picture.resize(placement.resized[::-1], PILLOW_FILTERS[filter_name]))
        margins = (placement.top, placement.bottom, placement.left, placement.right)
        if spec.crop:
            # A crop has negative margins.
            top, left = -placement.top, -placement.left
            image = image[top:, left:][: spec.crop.height, : spec.crop.width]
        elif spec.pads and not spec.pad.after_normalize:
            image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=fill)
        if swaps_channels:
            image = image[..., ::-1]
        values = np.ascontiguousarray(image.transpose(2, 0, 1) if tensor.layout == "chw" else image)
        if tensor.dtype != "uint8":
            values = _normalized(values, tensor.divide_by, mean, std)
        if spec.pads and spec.pad.after_normalize:
            values = _padded_with_zeros(values, margins, tensor.layout)
        return values.astype(tensor.dtype, copy=False)

    return prepare
