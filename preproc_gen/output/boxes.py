"""Detections drawn on their photo."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from preproc_gen.client.results import Detections

# Latin, Greek, Cyrillic, Arabic and more, but no Chinese, Japanese or Korean.
DEFAULT_FONT = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
_GOLDEN_RATIO = 0.618034


def draw_detections(rgb: np.ndarray, found: Detections, font_file: Path) -> Image.Image:
    picture = Image.fromarray(rgb)
    font = ImageFont.truetype(font_file, max(max(picture.size) // 50, 11))
    # The best last, so that it lies on top.
    for box, score, number, label in reversed(
        list(zip(found.boxes.tolist(), found.scores, found.classes, found.labels, strict=True))
    ):
        red, green, blue = colorsys.hsv_to_rgb((0.25 + number * _GOLDEN_RATIO) % 1, 0.65, 255)
        colour = (round(red), round(green), round(blue))
        corners = [*np.minimum(box[:2], box[2:]), *np.maximum(box[:2], box[2:])]
        ImageDraw.Draw(picture).rectangle(
            corners, outline=colour, width=max(picture.size) // 400 + 1
        )
        _tag(picture, f"{label} {score:.2f}", corners[:2], colour, font)
    return picture


def _tag(
    picture: Image.Image,
    text: str,
    corner: Sequence[float],
    colour: tuple[int, ...],
    font: ImageFont.FreeTypeFont,
) -> None:
    draw = ImageDraw.Draw(picture)
    _, _, width, height = draw.textbbox((2, 2), text, font)
    left, top = max(min(corner[0], picture.width - width - 2), 0), max(corner[1] - height, 0)
    draw.rectangle((left, top, left + width + 2, top + height), fill=colour)
    draw.text((left + 2, top), text, "black", font)
