"""Detections drawn on their photo."""

import colorsys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from preproc_gen.inference.output.lines import caption
from preproc_gen.protocol.results import Detections, Pose, Text

# Latin, Greek, Cyrillic, Arabic and more, but no Chinese, Japanese or Korean.
DEFAULT_FONT = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
_GOLDEN_RATIO = 0.618034
_SURE_KEYPOINT = 0.5
# Chains of COCO's 17 points: the face, the arms across the shoulders, the legs, and the sides.
_COCO_LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))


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
        tag(picture, f"{caption(found, index)} {found.scores[index]:.2f}", start, colour, font)
        if found.keypoints is not None:
            _draw_points(picture, found.keypoints[index], colour)
    for answers in found.stages.values():
        for answer, colour in zip(answers, colours, strict=True):
            if isinstance(answer, Pose):
                _draw_points(picture, answer.keypoints, colour)
            elif isinstance(answer, Detections):
                picture = draw_detections(np.array(picture), answer, font_file)
    return picture


def _draw_points(picture: Image.Image, keypoints: np.ndarray, colour: tuple[int, ...]) -> None:
    draw, line = ImageDraw.Draw(picture), max(picture.size) // 400 + 1
    sure = {
        index: (x, y)
        for index, (x, y, score) in enumerate(keypoints.tolist())
        if score >= _SURE_KEYPOINT
    }
    for limb in _COCO_LIMBS if len(keypoints) == 17 else ():
        for start, end in pairwise(limb):
            if start in sure and end in sure:
                draw.line([sure[start], sure[end]], colour, line)
    for point in sure.values():
        draw.circle(point, line + 2, colour, "black")


def draw_pose(rgb: np.ndarray, pose: Pose) -> Image.Image:
    picture = Image.fromarray(rgb.copy())
    _draw_points(picture, pose.keypoints, colour_of(0))
    return picture


def draw_text(rgb: np.ndarray, found: Text, font_file: Path) -> Image.Image:
    picture = Image.fromarray(rgb.copy())
    draw, font, colour = ImageDraw.Draw(picture), font_for(picture, font_file), colour_of(0)
    for text, corners in zip(found.texts, found.corners.tolist(), strict=True):
        draw.polygon([*map(tuple, corners)], outline=colour, width=max(picture.size) // 600 + 1)
        # Above the whole outline, so that the tag hides none of a tilted line.
        tag(picture, text, np.min(corners, axis=0).tolist(), colour, font)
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
