"""From a source to a tensor, in a fixed order: decode, resize, crop, pad, normalise."""

from typing import Annotated, Literal

from pydantic import Field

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


class Decode(Section):
    exif_orientation: bool = True
    reduced: bool = False
    # Turns a photo grey by this library's formula, and keeps its three channels.
    gray: Word[Literal["opencv", "pillow"]] | None = None


class Limits(Section):
    megapixels: Annotated[float, Field(gt=0, le=700)] = 120
    megabytes: Annotated[float, Field(gt=0, le=2000)] = 128
    request_size: Side = 4096
    # None follows the other settings; see spec/limits.py.
    output_megapixels: Annotated[float, Field(gt=0, le=2000)] | None = None
    batch_megapixels: Annotated[float, Field(gt=0, le=1_000_000)] | None = None

    @property
    def pixels(self) -> int:
        return round(self.megapixels * 1e6)

    @property
    def bytes(self) -> int:
        return round(self.megabytes * 1e6)


class Resize(Section):
    mode: Word[Mode] = "not_larger"
    height: Side = 640
    width: Length = 640
    max_size: Side | None = None
    upscale: bool = True
    rounding: Word[Literal["half_even", "half_up", "floor", "ceil", "dali"]] = "half_even"
    filter: Word[Filter] = "opencv_linear"
    multiple: Side | None = None
    # Under fit_height, the target widens with a long image, up to this.
    max_width: Side | None = None
    depth: Side | None = None


class Crop(Section):
    height: Side
    width: Side
    rounding: Word[Literal["half_even", "half_up", "floor"]] = "half_even"


class Margins(Section):
    top: Margin = 0
    bottom: Margin = 0
    left: Margin = 0
    right: Margin = 0
    front: Margin = 0
    back: Margin = 0


class Pad(Section):
    sides: HyphenatedWord[Literal["two-sided", "one-sided", "none"]] = "two-sided"
    axes: Word[Literal["both", "height", "width"]] = "both"
    odd_pixel: Word[Literal["end", "start"]] = "end"
    stride: Side | None = None
    margins: Margins | None = None
    border: Word[Border] = "constant"
    fill: PerChannel[float] | None = None
    after_normalize: bool = False
    depth_border: Word[Border] | None = None


class Tensor(Section):
    color: Word[Literal["rgb", "bgr", "gray"]] = "rgb"
    layout: Word[Literal["chw", "hwc", "tchw"]] = "chw"
    dtype: Word[Literal["float32", "float16", "uint8"]] = "float32"
    divide_by: Positive = 255
    mean: PerChannel[float] = (0, 0, 0)
    std: PerChannel[Positive] = (1, 1, 1)
    mask: bool = False
    # None follows the library of the filter.
    gray_formula: Word[Literal["opencv", "pillow"]] | None = None


class Clip(Section):
    frames: Side | None = None
    sampling: Word[Literal["uniform", "first", "center"]] = "uniform"
