"""Made-up pages of known text, and mosaics of labelled photos."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from preproc_gen.checks.evaluate.text import edit_distance
from preproc_gen.inference.output.boxes import DEFAULT_FONT

LINES = [
    "Invoice 2041 from Northern Supply",
    "Payment is expected within thirty days",
    "Quantity 12 at 4.75 each",
    "Total due: 57.00",
    "Delivered to the east warehouse",
    "Thank you for your order",
]


def page(lines, size=(900, 620), height=30):
    picture = Image.new("RGB", size, "white")
    for row, line in enumerate(lines):
        font = ImageFont.truetype(DEFAULT_FONT, height)
        ImageDraw.Draw(picture).text((50, 50 + row * height * 8 // 3), line, "black", font)
    return picture


def pages():
    """By kind: the picture, and its lines."""
    upright, long = page(LINES), " and ".join(LINES[:3])
    tilted = {
        f"tilted by {angle}": upright.rotate(angle, Image.BICUBIC, True, fillcolor="white")
        for angle in (7, -15)
    }
    turned = {f"turned by {angle}": upright.rotate(angle, expand=True) for angle in (90, 180, 270)}
    found = {kind: (each, LINES) for kind, each in ({"upright": upright} | tilted | turned).items()}
    return found | {
        "small print": (page(LINES, (600, 340), 15), LINES),
        "long": (page([long, long], (1900, 260)), [long, long]),
        "strip": (page([long], (1900, 130)).crop((0, 40, 1900, 100)), [long]),
        "blank": (page([]), []),
    }


def characters_right(lines, read):
    """Each line against the nearest that was read, in any order and without spaces."""
    lines, read = ([each.replace(" ", "") for each in side] for side in (lines, read))
    return sum(
        len(line) - min([len(line), *(edit_distance(line, each) for each in read)])
        for line in lines
    )


def mosaic(data, seed, side=4):
    """Its RGB pixels, and its YOLO labels. Each photo lies at a random place in its cell."""
    chance, photos = np.random.default_rng(seed), sorted((data / "coco/images").iterdir())
    whole = side * 640 + 170
    canvas, labels = np.full((whole, whole, 3), 114, np.uint8), []
    # Off the tiles' grid, so that their edges cut objects.
    shift = chance.integers(0, 170, 2)
    for cell, index in enumerate(chance.permutation(len(photos))[: side * side]):
        rgb = cv2.imread(str(photos[index]), cv2.IMREAD_COLOR_RGB)
        size = np.array(rgb.shape[1::-1])
        left, top = shift + 640 * np.array(divmod(cell, side)) + chance.integers(0, 641 - size)
        canvas[top : top + size[1], left : left + size[0]] = rgb
        for number, *box in np.loadtxt(data / f"coco/labels/{photos[index].stem}.txt", ndmin=2):
            placed = (np.tile(size, 2) * box + [left, top, 0, 0]) / whole
            labels.append(" ".join(map(str, [int(number), *placed])))
    return canvas, "\n".join(labels)
