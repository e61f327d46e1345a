"""The Python engine's settings: a spec's, with nothing left to derive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..headers import UploadLimits


@dataclass(frozen=True)
class Resize:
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
    height: int
    width: int
    rounding: str


@dataclass(frozen=True)
class Pad:
    sides: str
    axes: str
    odd_pixel: str
    stride: int | None
    # Before and after, for "depth", "height" and "width".
    margins: Mapping[str, Sequence[int]] | None
    border: str
    depth_border: str | None
    after_normalize: bool


@dataclass(frozen=True)
class Output:
    dtype: str
    dims: Sequence[int]


@dataclass(frozen=True)
class Settings:
    input: str
    input_dtype: str
    axes: int
    per_request: Sequence[str]
    limits: UploadLimits
    exif_orientation: bool
    reduced: bool
    # The formula that turns a photo grey in three channels.
    gray: str | None
    frames: int | None
    sampling: str
    resize: Resize
    # Whether the vectorised form of Pillow's filters applies.
    smooths: bool
    crop: Crop | None
    pads: bool
    pad: Pad
    fill: Sequence[float]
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
