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
_SURE_KEYPOINT = 0.5


def colour_of(number: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb((0.25 + number * _GOLDEN_RATIO) % 1, 0.65, 255)
    return round(red), round(green), round(blue)


def font_for(picture: Image.Image, font_file: Path) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file, max(max(picture.size) // 50, 11))


def draw_detections(rgb: np.ndarray, found: Detections, font_file: Path) -> Image.Image:
    colours, tinted = [colour_of(number) for number in found.classes.tolist()], rgb.copy()
    # The best last, so that it lies on top.
    order = range(len(found))[::-1]
    for index in order if found.packed_masks else ():
        place, inside = (found.packed_masks or [])[index].in_box()
        tinted[place][inside] = rgb[place][inside] // 2 + np.array(colours[index], np.uint8) // 2
    picture = Image.fromarray(tinted)
    draw, font, line = (
        ImageDraw.Draw(picture),
        font_for(picture, font_file),
        max(picture.size) // 400 + 1,
    )
    for index in order:
        colour, (start, end) = (
            colours[index],
            np.sort(found.boxes[index].reshape(2, 2), axis=0).tolist(),
        )
        if found.corners is None:
            draw.rectangle([*start, *end], outline=colour, width=line)
        else:
            points = found.corners[index].tolist()
            draw.line([*map(tuple, [*points, *points[:2]])], colour, line, "curve")
            start = min(points, key=lambda point: point[1])
        tag(picture, f"{found.labels[index]} {found.scores[index]:.2f}", start, colour, font)
        for x, y, score in [] if found.keypoints is None else found.keypoints[index].tolist():
            if score >= _SURE_KEYPOINT:
                draw.circle((x, y), line + 2, colour, "black")
    return picture


def tag(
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
