"""This module implements `pad.to_square`, which pads the source before it is resized."""

from collections.abc import Sequence

import cv2
import numpy as np

from .geometry import Axes, split_padding
from .settings import Settings

_OPENCV_BORDERS = {
    "constant": cv2.BORDER_CONSTANT,
    "reflect": cv2.BORDER_REFLECT_101,
    "symmetric": cv2.BORDER_REFLECT,
    "replicate": cv2.BORDER_REPLICATE,
    "circular": cv2.BORDER_WRAP,
}


def pad_to_square(settings: Settings, image: np.ndarray, fill: Sequence[float]) -> np.ndarray:
    """Return the image [height, width, channels] with its short side padded."""
    height, width, channels = image.shape
    top, bottom = split_padding(settings, max(width - height, 0))
    left, right = split_padding(settings, max(height - width, 0))
    border = _OPENCV_BORDERS[settings.pad.border]
    # OpenCV's fill has at most four channels.
    groups = [
        cv2.copyMakeBorder(
            image[..., first : first + 4],
            top,
            bottom,
            left,
            right,
            border,
            value=tuple(fill[first : first + 4]),
        )
        for first in range(0, channels, 4)
    ]
    return np.dstack(groups) if len(groups) > 1 else np.atleast_3d(groups[0])


def geometry_of_source(settings: Settings, size: Sequence[int], square: Axes) -> list[int]:
    """Return the `geometry` output for a source whose height and width are `size`.

    `square` says where the padded square lies on the canvas. The resize scales the padding too, so
    the source lies at a fractional place. The usual eight values hold that place, rounded. Six
    more give it exactly, as fractions: the numerators of the resized height, the resized width,
    the top and the left, and then the denominators for the height's axis and the width's axis.
    """
    axes = (square.height, square.width)
    size_numerators, offset_numerators = [], []
    for length, axis in zip(size, axes, strict=True):
        padding_before, _ = split_padding(settings, max(size) - length)
        size_numerators.append(length * axis.resized)
        offset_numerators.append(padding_before * axis.resized + axis.offset * axis.source)
    denominators = [axis.source for axis in axes]
    return [
        *size,
        *(max(round(side), 1) for side in np.divide(size_numerators, denominators)),
        *(round(offset) for offset in np.divide(offset_numerators, denominators)),
        *(axis.canvas for axis in axes),
        *size_numerators,
        *offset_numerators,
        *denominators,
    ]
