"""Class maps and depth maps, drawn with their photo."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image

from preproc_gen.client import ClassMap
from preproc_gen.inference.output.boxes import colour_of, font_for, tag

_MOST_IN_LEGEND = 12


def draw_classes(
    rgb: np.ndarray, found: ClassMap, largest_first: Sequence[int], font_file: Path
) -> Image.Image:
    tinted = rgb // 2
    for number in largest_first:
        tinted[found.classes == number] += np.array(colour_of(number), np.uint8) // 2
    picture = Image.fromarray(tinted)
    font = font_for(picture, font_file)
    for row, number in enumerate(largest_first[:_MOST_IN_LEGEND], 1):
        tag(picture, found.labels[number], (0, row * font.size * 1.45), colour_of(number), font)
    return picture


def draw_depth(rgb: np.ndarray, values: np.ndarray, font_file: Path) -> Image.Image:
    """Beside the photo, from dark for the least value to bright for the greatest."""
    low, high = float(values.min()), float(values.max())
    shades = matplotlib.colormaps["inferno"]((values - low) / (high - low or 1), bytes=True)
    picture = Image.fromarray(np.hstack([rgb, shades[..., :3]]))
    legend = f"dark {low:.3g}, bright {high:.3g}"
    tag(picture, legend, (rgb.shape[1], 0), (255, 255, 255), font_for(picture, font_file))
    return picture
