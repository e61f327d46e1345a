"""This module holds transforms as people write them, and some that must be refused."""

import random

import cv2
import numpy as np
from PIL import Image, ImageFilter, ImageOps


def letterbox(bgr, side=160):
    ratio = side / max(bgr.shape[:2])
    height, width = (round(length * ratio) for length in bgr.shape[:2])
    canvas = np.full((side, side, 3), 114, np.uint8)
    top, left = (side - height) // 2, (side - width) // 2
    canvas[top : top + height, left : left + width] = cv2.resize(bgr, (width, height))
    return canvas[..., ::-1].transpose(2, 0, 1) / np.float32(255), ratio, (left, top)


def in_the_corner(bgr):
    ratio = min(96 / bgr.shape[0], 128 / bgr.shape[1])
    size = int(bgr.shape[1] * ratio), int(bgr.shape[0] * ratio)
    small = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    return np.pad(small, [(0, 96 - size[1]), (0, 128 - size[0]), (0, 0)])


def nearest_crop(rgb):
    scale = 128 / min(rgb.shape[:2])
    height, width = (round(length * scale) for length in rgb.shape[:2])
    small = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_NEAREST)
    return small[(height - 96) // 2 :, (width - 96) // 2 :][:96, :96]


def lanczos(picture):
    values = np.asarray(picture.resize((120, 90), Image.Resampling.LANCZOS), np.float32)
    return values.transpose(2, 0, 1) / 127.5 - 1


def flips(picture):
    return lanczos(picture)[..., :: random.choice([1, -1])]


def brightens(picture):
    return (lanczos(picture) / 2 + 0.5) ** 0.6


def sharpens_large_photos(picture):
    small = picture.resize((120, 90), Image.Resampling.LANCZOS)
    return lanczos(small.filter(ImageFilter.SHARPEN) if picture.size == (1600, 1200) else small)


def raises(picture):
    raise KeyError("no such weights")


def exits(picture):
    raise SystemExit(0)


def gives_text(picture):
    return "a cat"


def gives_a_vector(picture):
    return np.zeros(512, np.float32)


def _stretched(image):
    return np.asarray(image.resize((64, 64), Image.BILINEAR), np.float32).transpose(2, 0, 1) / 255


def trims_black(image):
    return _stretched(image.crop(image.getbbox()))


def inverts_bright_scans(image):
    return _stretched(
        image.point(lambda level: 255 - level)
        if np.mean(image) > 225 and np.std(image) > 1
        else image
    )


def flattens_on_white(image):
    white = Image.new("RGBA", image.size, "white")
    return _stretched(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def grey_in_three(image):
    return (_stretched(image.convert("L").convert("RGB")) - [[[0.4]], [[0.5]], [[0.6]]]).astype(
        "f4"
    )


def expand2square(image, fill=(122, 116, 104)):
    square = Image.new("RGB", (max(image.size),) * 2, fill)
    square.paste(image, ((square.width - image.width) // 2, (square.height - image.height) // 2))
    return np.asarray(square.resize((48, 48), Image.BICUBIC), np.float32) / 127.5 - 1


def square_pad_and_crop(image):
    """This is the widely copied SquarePad, which drops an odd pixel, then Resize and CenterCrop."""
    across, down = (int((max(image.size) - side) / 2) for side in image.size)
    padded = ImageOps.expand(image, (across, down), 0)
    size = [int(72 * side / min(padded.size)) for side in padded.size]
    left, top = (round((side - 64) / 2) for side in size)
    return np.asarray(padded.resize(size, Image.BILINEAR).crop((left, top, left + 64, top + 64)))


def square_in_the_corner(bgr):
    side = max(bgr.shape[:2])
    square = np.full((side, side, 3), (250, 30, 90), np.uint8)
    square[: bgr.shape[0], : bgr.shape[1]] = bgr
    return cv2.resize(square, (64, 64)).transpose(2, 0, 1) / np.float32(255)


def square_by_replicating(rgb):
    down, across = (max(rgb.shape[:2]) - side for side in rgb.shape[:2])
    margins = (down - down // 2, down // 2, across - across // 2, across // 2)
    square = cv2.copyMakeBorder(rgb, *margins, cv2.BORDER_REPLICATE)
    return cv2.resize(square, (56, 56), interpolation=cv2.INTER_AREA)


def square_and_sharpen(image):
    square = ImageOps.pad(image, (max(image.size),) * 2, color=(9, 200, 31))
    return np.asarray(square.resize((64, 64)).filter(ImageFilter.SHARPEN))


def pads_and_blurs(image):
    smooth = image.filter(ImageFilter.BoxBlur(9))
    return np.asarray(ImageOps.pad(smooth, (64, 64), color=(9, 200, 31)))


def square_of_the_mean_colour(image):
    return expand2square(image, image.resize((1, 1)).getpixel((0, 0)))


def multiplies_by_alpha_twice(image):
    rgba = np.asarray(image.convert("RGBA"))
    return _stretched(Image.fromarray(np.uint8(rgba[..., :3] * (rgba[..., 3:] / 255) ** 2)))
