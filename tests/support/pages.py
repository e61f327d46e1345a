"""This module draws pages of known text, and mosaics of labelled photos."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein

from preproc_gen.inference.output.boxes import DEFAULT_FONT

LINES = [
    "Invoice 2041 from Northern Supply",
    "Payment is expected within thirty days",
    "Quantity 12 at 4.75 each",
    "Total due: 57.00",
    "Delivered to the east warehouse",
    "Thank you for your order",
]
PRICES = ["apples", "12.50", "bread", "3.20", "cheese", "8.75", "dates", "4.10"]


def page(lines, size=(900, 620), height=30):
    """Return a white page with these lines in black."""
    picture = Image.new("RGB", size, "white")
    for row, line in enumerate(lines):
        font = ImageFont.truetype(DEFAULT_FONT, height)
        ImageDraw.Draw(picture).text((50, 50 + row * height * 8 // 3), line, "black", font)
    return picture


def pages():
    """Return the picture and the lines of each kind of page, by the kind's name."""
    upright, long = page(LINES), " and ".join(LINES[:3])
    tilted = {
        f"tilted by {angle}": upright.rotate(angle, Image.BICUBIC, True, fillcolor="white")
        for angle in (7, -15)
    }
    turned = {f"turned by {angle}": upright.rotate(angle, expand=True) for angle in (90, 180, 270)}
    pictures = {"upright": upright} | tilted | turned
    return {kind: (picture, LINES) for kind, picture in pictures.items()} | {
        "small print": (page(LINES, (600, 340), 15), LINES),
        "long": (page([long, long], (1900, 260)), [long, long]),
        "strip": (page([long], (1900, 130)).crop((0, 40, 1900, 100)), [long]),
        "blank": (page([]), []),
    }


def price_list(degrees=0, sizes=(24, 24)):
    """Return a page with the words of PRICES in two columns that are far apart."""
    picture = Image.new("RGB", (700, 260), "white")
    for index, word in enumerate(PRICES):
        row, column = divmod(index, 2)
        position, font = (40 + 520 * column, 60 + 50 * row), ImageFont.load_default(sizes[column])
        ImageDraw.Draw(picture).text(position, word, "black", font, anchor="ls")
    return picture.rotate(degrees, Image.BICUBIC, expand=True, fillcolor="white")


def scattered_text(size, texts_by_position, height, mode="RGB", background="white"):
    """Return a page with black text. Each position is the left end of a line's centre."""
    picture, font = Image.new(mode, size, background), ImageFont.load_default(height)
    for position, text in texts_by_position.items():
        ImageDraw.Draw(picture).text(position, text, "black", font, anchor="lm")
    return picture


def characters_right(lines, read):
    """Count the right characters. Each line is matched with the most similar one that was read."""
    read = [text.replace(" ", "") for text in read]
    count = 0
    for line in lines:
        expected = line.replace(" ", "")
        distances = [Levenshtein.distance(expected, text) for text in read]
        count += len(expected) - min([len(expected), *distances])
    return count


def mosaic(data, seed, side=4):
    """Return the RGB pixels and YOLO labels of a grid with a photo somewhere in each cell."""
    rng, photos = np.random.default_rng(seed), sorted((data / "coco/images").iterdir())
    canvas_side = side * 640 + 170
    canvas, labels = np.full((canvas_side, canvas_side, 3), 114, np.uint8), []
    # The photos are shifted off the tiles' grid, so that the tiles' edges cut through objects.
    shift = rng.integers(0, 170, 2)
    for cell, index in enumerate(rng.permutation(len(photos))[: side * side]):
        rgb = cv2.imread(str(photos[index]), cv2.IMREAD_COLOR_RGB)
        size = np.array(rgb.shape[1::-1])
        left, top = shift + 640 * np.array(divmod(cell, side)) + rng.integers(0, 641 - size)
        canvas[top : top + size[1], left : left + size[0]] = rgb
        for number, *box in np.loadtxt(data / f"coco/labels/{photos[index].stem}.txt", ndmin=2):
            placed = (np.tile(size, 2) * box + [left, top, 0, 0]) / canvas_side
            labels.append(" ".join(map(str, [int(number), *placed])))
    return canvas, "\n".join(labels)
