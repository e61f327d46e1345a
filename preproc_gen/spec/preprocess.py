"""This module defines the sections of a spec that turn an image into a tensor.

The steps run in a fixed order: decode, resize, crop, pad and normalise. Only `pad.to_square`
changes that order, by moving the padding in front of the resize.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from preproc_gen.spec.fields import (
    HyphenatedWord,
    Length,
    Margin,
    PerChannel,
    Positive,
    Section,
    Side,
    Word,
)

Filter = Literal[
    "opencv_linear",
    "opencv_cubic",
    "opencv_area",
    "opencv_area_linear",
    "opencv_nearest",
    "pillow_bilinear",
    "pillow_bicubic",
    "pillow12_bicubic",
    "pillow_lanczos",
    "pillow12_lanczos",
    "pillow_nearest",
    "torchvision_bilinear",
    "torchvision_antialias",
]
Mode = Literal[
    "not_larger", "not_smaller", "at_least", "least_change", "fit_height", "stretch", "none"
]
Border = Literal["constant", "reflect", "symmetric", "replicate", "circular"]

_NAMED_BACKGROUNDS = {"white": "255", "black": "0"}


def _parse_alpha(value: object) -> object:
    """Return a value of `decode.alpha` as one of its words, or as an RGB colour."""
    if isinstance(value, list | tuple):
        text = ",".join(map(str, value))
    else:
        text = str(value).strip().lower()
    if text in ("drop", "contrast", "refuse"):
        return text
    colour = _NAMED_BACKGROUNDS.get(text, text)
    levels = [part.strip() for part in colour.strip("()[]").split(",")]
    if len(levels) == 1:
        levels *= 3
    if len(levels) != 3 or not all(level.isdecimal() and int(level) <= 255 for level in levels):
        raise ValueError(
            "it must be white, black, contrast, drop, refuse, or an RGB colour such as 128,128,128"
        )
    return tuple(map(int, levels))


Alpha = Annotated[
    Literal["drop", "contrast", "refuse"] | tuple[int, int, int], BeforeValidator(_parse_alpha)
]


class Decode(Section):
    """Holds the settings that turn an image file into pixels."""

    exif_orientation: bool = True
    # Lets a JPEG be decoded at a half, a quarter or an eighth of its size.
    reduced: bool = False
    # Turns a photo grey by this library's formula, and keeps its three channels.
    gray: Word[Literal["opencv", "pillow"]] | None = None
    # A colour is the background for a transparent image. "contrast" chooses white, black or grey
    # for each image, "refuse" takes only opaque images, and "drop" discards the alpha channel.
    # None discards it too, but refuses an image that would then be blank.
    alpha: Alpha | None = None
    # How many bits of a 16-bit file are in use. None means 16, but refuses an image that would
    # then be nearly blank.
    bits: Annotated[int, Field(ge=8, le=16)] | None = None


class Limits(Section):
    """Holds the largest upload, request and output that a pipeline accepts."""

    megapixels: Annotated[float, Field(gt=0, le=700)] = 120
    megabytes: Annotated[float, Field(gt=0, le=2000)] = 128
    # The longest side that a request's `size` input may ask for.
    request_size: Side = 4096
    # Where these two are None, spec/limits.py derives them from the other settings.
    output_megapixels: Annotated[float, Field(gt=0, le=2000)] | None = None
    batch_megapixels: Annotated[float, Field(gt=0, le=1_000_000)] | None = None

    @property
    def pixels(self) -> int:
        """Return `megapixels` as a number of pixels."""
        return round(self.megapixels * 1e6)

    @property
    def bytes(self) -> int:
        """Return `megabytes` as a number of bytes."""
        return round(self.megabytes * 1e6)


class Resize(Section):
    """Holds the rule that gives the resized size, and the interpolation filter."""

    mode: Word[Mode] = "not_larger"
    height: Side = 640
    width: Length = 640
    # Under not_smaller and at_least, the long side is never longer than this.
    max_size: Side | None = None
    upscale: bool = True
    rounding: Word[Literal["half_even", "half_up", "floor", "ceil", "dali"]] = "half_even"
    filter: Word[Filter] = "opencv_linear"
    # Each resized side becomes a multiple of this.
    multiple: Side | None = None
    # Under fit_height, a long image widens the target up to this width.
    max_width: Side | None = None
    # The target depth of a volume.
    depth: Side | None = None


class Crop(Section):
    """Holds the size of a centre crop, and how its offset is rounded."""

    height: Side
    width: Side
    rounding: Word[Literal["half_even", "half_up", "floor"]] = "half_even"


class Margins(Section):
    """Holds a fixed amount of padding for each side. Front and back lie along time or depth."""

    top: Margin = 0
    bottom: Margin = 0
    left: Margin = 0
    right: Margin = 0
    front: Margin = 0
    back: Margin = 0


class Pad(Section):
    """Holds where the padding goes and what fills it."""

    sides: HyphenatedWord[Literal["two-sided", "one-sided", "none"]] = "two-sided"
    axes: Word[Literal["both", "height", "width"]] = "both"
    # Which side gets the last pixel of an odd amount of padding. "drop" leaves that pixel out, as
    # the widely copied SquarePad transform does, and needs `to_square`.
    odd_pixel: Word[Literal["end", "start", "drop"]] = "end"
    # The padding is taken modulo this, which gives YOLO's minimum rectangle.
    stride: Side | None = None
    margins: Margins | None = None
    border: Word[Border] = "constant"
    fill: PerChannel[float] | None = None
    # Whether the padding is added after normalising, so that `fill` is a normalised value.
    after_normalize: bool = False
    # The border along time or depth. None means the same as `border`.
    depth_border: Word[Border] | None = None
    # Pads the source image to a square before the resize, and adds no padding afterwards.
    to_square: bool = False


class Tensor(Section):
    """Holds the output's channel order, layout, type and normalisation."""

    color: Word[Literal["rgb", "bgr", "gray"]] = "rgb"
    layout: Word[Literal["chw", "hwc", "tchw"]] = "chw"
    dtype: Word[Literal["float32", "float16", "uint8"]] = "float32"
    divide_by: Positive = 255
    mean: PerChannel[float] = (0, 0, 0)
    std: PerChannel[Positive] = (1, 1, 1)
    # Whether to also output a mask that is 1 on the image and 0 on the padding.
    mask: bool = False
    # None uses the formula of the library that the resize filter comes from.
    gray_formula: Word[Literal["opencv", "pillow"]] | None = None


class Clip(Section):
    """Holds how many frames of a video clip the network gets, and how they are chosen."""

    frames: Side | None = None
    sampling: Word[Literal["uniform", "first", "center"]] = "uniform"
