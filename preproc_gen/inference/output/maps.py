"""This module draws class maps and depth maps together with their photo."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image

from preproc_gen.client import ClassMap
from preproc_gen.inference.output.boxes import class_colour, draw_label, font_for

_MAX_LEGEND_ROWS = 12
# The height of a legend's row, as a multiple of the font size.
_LEGEND_ROW_HEIGHT = 1.45


def draw_classes(
    rgb: np.ndarray, class_map: ClassMap, class_numbers: Sequence[int], font_file: Path
) -> Image.Image:
    """Return the photo tinted by class, with a legend for the first few `class_numbers`."""
    tinted = rgb // 2
    for number in class_numbers:
        tinted[class_map.classes == number] += np.array(class_colour(number), np.uint8) // 2
    picture = Image.fromarray(tinted)
    font = font_for(picture, font_file)
    for row, number in enumerate(class_numbers[:_MAX_LEGEND_ROWS], 1):
        bottom_left = (0, row * font.size * _LEGEND_ROW_HEIGHT)
        draw_label(picture, class_map.labels[number], bottom_left, class_colour(number), font)
    return picture


def draw_depth(rgb: np.ndarray, values: np.ndarray, font_file: Path) -> Image.Image:
    """Return the photo with its depth map beside it. The smallest value is darkest."""
    low, high = float(values.min()), float(values.max())
    value_range = high - low if high != low else 1
    shades = matplotlib.colormaps["inferno"]((values - low) / value_range, bytes=True)
    picture = Image.fromarray(np.hstack([rgb, shades[..., :3]]))
    legend = f"dark {low:.3g}, bright {high:.3g}"
    draw_label(picture, legend, (rgb.shape[1], 0), (255, 255, 255), font_for(picture, font_file))
    return picture
