"""This module defines the Python engine's settings, which `generate` computes from the spec.

Fields that share a name with a key of the spec have the same meaning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..headers import UploadLimits


@dataclass(frozen=True)
class Resize:
    """Holds the spec's `resize` section."""

    mode: str
    height: int
    width: int
    depth: int | None
    max_size: int | None
    max_width: int | None
    multiple: int | None
    upscale: bool
    rounding: str
    filter: str


@dataclass(frozen=True)
class Crop:
    """Holds the spec's `crop` section."""

    height: int
    width: int
    rounding: str


@dataclass(frozen=True)
class Pad:
    """Holds the spec's `pad` section, except for the fill, which a request may replace."""

    sides: str
    axes: str
    odd_pixel: str
    stride: int | None
    # The amounts before and after the content, under "depth", "height" and "width".
    margins: Mapping[str, Sequence[int]] | None
    border: str
    depth_border: str | None
    after_normalize: bool
    to_square: bool


@dataclass(frozen=True)
class Output:
    """Holds the type and the shape of an output tensor, without its batch axis."""

    dtype: str
    dims: Sequence[int]


@dataclass(frozen=True)
class Settings:
    """Holds everything that the Python engine needs to preprocess a request."""

    input: str
    input_dtype: str
    # The number of axes besides the batch and the channels.
    axes: int
    per_request: Sequence[str]
    limits: UploadLimits
    exif_orientation: bool
    reduced: bool
    # The formula that turns a photo grey while it keeps three channels, if that is wanted.
    gray: str | None
    frames: int | None
    sampling: str
    resize: Resize
    # Whether the input has 8 bits and the filter antialiases, so that the SIMD resizer can be used.
    smooths: bool
    crop: Crop | None
    # Whether the resized image is padded.
    pads: bool
    pad: Pad
    fill: Sequence[float]
    # Whether the canvas has the same size for every input.
    fixed_extent: bool
    color: str
    gray_formula: str
    channels: int
    layout: str
    dtype: str
    divide_by: float
    mean: Sequence[float]
    std: Sequence[float]
    outputs: Mapping[str, Output]
