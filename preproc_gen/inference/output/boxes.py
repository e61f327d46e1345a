"""This module draws boxes, masks, keypoints and lines of text on a photo."""

import colorsys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from preproc_gen.inference.output.captions import caption
from preproc_gen.protocol.results import Detections, Pose, Text

# This font covers Latin, Greek, Cyrillic and Arabic, but not Chinese, Japanese or Korean.
DEFAULT_FONT = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
_GOLDEN_RATIO = 0.618034
_MIN_FONT_SIZE = 11
_LABEL_MARGIN = 2
_MIN_KEYPOINT_SCORE = 0.5
_COCO_KEYPOINT_COUNT = 17
# The keypoints to join by lines: the face, the arms and shoulders, the legs, and the two sides.
_COCO_SKELETON = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))

Colour = tuple[int, int, int]


def class_colour(class_number: int) -> Colour:
    """Return a class's colour. Steps of the golden ratio keep the hues of classes far apart."""
    hue = (0.25 + class_number * _GOLDEN_RATIO) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.65, 255)
    return round(red), round(green), round(blue)


def font_for(picture: Image.Image, font_file: Path) -> ImageFont.FreeTypeFont:
    """Load the font at a size that suits the picture."""
    size = max(picture.size) // 50
    return ImageFont.truetype(font_file, max(size, _MIN_FONT_SIZE))


def _line_width(picture: Image.Image) -> int:
    return max(picture.size) // 400 + 1


def draw_detections(rgb: np.ndarray, detections: Detections, font_file: Path) -> Image.Image:
    """Return the photo with its detections, and with the results of later stages."""
    colours = [class_colour(number) for number in detections.classes.tolist()]
    # The best detection is drawn last, so that it lies on top.
    weakest_first = range(len(detections))[::-1]
    tinted = rgb.copy()
    if detections.packed_masks:
        for index in weakest_first:
            box_slices, mask = detections.packed_masks[index].in_box()
            colour_values = np.array(colours[index], np.uint8)
            tinted[box_slices][mask] = rgb[box_slices][mask] // 2 + colour_values // 2
    picture = Image.fromarray(tinted)
    font = font_for(picture, font_file)
    for index in weakest_first:
        label_corner = _draw_outline(picture, detections, index, colours[index])
        label = f"{caption(detections, index)} {detections.scores[index]:.2f}"
        draw_label(picture, label, label_corner, colours[index], font)
        if detections.keypoints is not None:
            _draw_keypoints(picture, detections.keypoints[index], colours[index])
    for stage_results in detections.stages.values():
        for result, colour in zip(stage_results, colours, strict=True):
            if isinstance(result, Pose):
                _draw_keypoints(picture, result.keypoints, colour)
            elif isinstance(result, Detections):
                picture = draw_detections(np.array(picture), result, font_file)
    return picture


def _draw_outline(
    picture: Image.Image, detections: Detections, index: int, colour: Colour
) -> Sequence[float]:
    """Draw one upright or rotated box, and return its top corner."""
    draw = ImageDraw.Draw(picture)
    if detections.corners is None:
        top_left, bottom_right = np.sort(detections.boxes[index].reshape(2, 2), axis=0).tolist()
        draw.rectangle([*top_left, *bottom_right], outline=colour, width=_line_width(picture))
        return top_left
    corners = [(x, y) for x, y in detections.corners[index].tolist()]
    # Repeating two corners closes the outline, and rounds its last joint too.
    draw.line([*corners, *corners[:2]], colour, _line_width(picture), joint="curve")
    return min(corners, key=lambda corner: corner[1])


def _draw_keypoints(picture: Image.Image, keypoints: np.ndarray, colour: Colour) -> None:
    draw, line_width = ImageDraw.Draw(picture), _line_width(picture)
    visible = {
        index: (x, y)
        for index, (x, y, score) in enumerate(keypoints.tolist())
        if score >= _MIN_KEYPOINT_SCORE
    }
    if len(keypoints) == _COCO_KEYPOINT_COUNT:
        for chain in _COCO_SKELETON:
            for start, end in pairwise(chain):
                if start in visible and end in visible:
                    draw.line([visible[start], visible[end]], colour, line_width)
    for point in visible.values():
        draw.circle(point, radius=line_width + 2, fill=colour, outline="black")


def draw_pose(rgb: np.ndarray, pose: Pose) -> Image.Image:
    """Return the photo with one object's keypoints."""
    picture = Image.fromarray(rgb.copy())
    _draw_keypoints(picture, pose.keypoints, class_colour(0))
    return picture


def draw_text(rgb: np.ndarray, text: Text, font_file: Path) -> Image.Image:
    """Return the photo with each line's outline, and the recognised text above it."""
    picture = Image.fromarray(rgb.copy())
    draw, font, colour = ImageDraw.Draw(picture), font_for(picture, font_file), class_colour(0)
    for line, corners in zip(text.texts, text.corners.tolist(), strict=True):
        draw.polygon([*map(tuple, corners)], outline=colour, width=max(picture.size) // 600 + 1)
        # The label goes above the whole outline, so that it hides no part of a tilted line.
        draw_label(picture, line, np.min(corners, axis=0).tolist(), colour, font)
    return picture


def draw_label(
    picture: Image.Image,
    text: str,
    bottom_left: Sequence[float],
    colour: Colour,
    font: ImageFont.FreeTypeFont,
) -> None:
    """Draw black text on a coloured rectangle, moved as needed to stay inside the picture."""
    draw = ImageDraw.Draw(picture)
    _, _, text_right, height = draw.textbbox((_LABEL_MARGIN, _LABEL_MARGIN), text, font)
    width = text_right + _LABEL_MARGIN
    left = max(min(bottom_left[0], picture.width - width), 0)
    top = max(bottom_left[1] - height, 0)
    draw.rectangle((left, top, left + width, top + height), fill=colour)
    draw.text((left + _LABEL_MARGIN, top), text, "black", font)
