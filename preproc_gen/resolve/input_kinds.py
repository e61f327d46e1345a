"""What follows from, and what clashes with, an input that is not one RGB still of 8 bits."""

from collections.abc import Iterator
from typing import Any

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.settings import Settings
from preproc_gen.spec.fields import LONGEST_SIDE
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Margins

# The key that gives way if it may, the key that it clashes with, and why.
Clash = tuple[str, str, str]

_INTERPOLATING = ("opencv_linear", "torchvision_bilinear", "opencv_nearest")


def with_input_defaults(settings: Settings) -> Settings:
    spec, values = settings.spec, dict[str, Any]()

    def unset(*keys: str) -> bool:
        return not any(map(settings.layer_of, keys))

    if unset("input") and (spec.channels or spec.input_dtype == "float32"):
        values["input"] = "raw"
    if spec.input_dtype != "uint8" and not settings.is_explicit("tensor.divide_by"):
        # A preset's scale is for 8 bits.
        full = 65535 if spec.input_dtype == "uint16" else 1
        values["tensor.divide_by"] = full if spec.tensor.divide_by == 255 else 1
    if spec.input_dtype != "uint8" and spec.pad.fill and not settings.is_explicit("pad.fill"):
        values["pad.fill"] = spec.pad.fill if spec.pad.after_normalize else None
    if not spec.has_pictures:
        if unset("resize.mode", "resize.width", "resize.height", "resize.depth"):
            values["resize.mode"] = "none"
        elif spec.input == "volume" and unset("resize.depth"):
            cube = spec.resize.height == spec.resize.width
            values["resize.depth"] = spec.resize.height if cube else None
    if spec.input == "signal":
        values["resize.height"] = 1
    for key, value in values.items():
        settings = settings.with_default(key, value, "the kind of input")
    return settings


def input_contradictions(spec: Spec) -> Iterator[Clash]:
    for find in (_of_values, _of_other_kinds, _of_arrays):
        yield from find(spec)


def _of_values(spec: Spec) -> Iterator[Clash]:
    tensor = spec.tensor
    if spec.input == "encoded" and spec.channels:
        yield "channels", "input", "a file is read as RGB; for one channel, use --color gray"
    if spec.input == "encoded" and spec.input_dtype == "float32":
        yield "input_dtype", "input", "floating-point values come as raw arrays, not as files"
    if spec.source_channels != 3 and tensor.color != "rgb":
        yield "tensor.color", "channels", "bgr and gray are made from red, green and blue"
    if spec.decode.gray and (tensor.color == "gray" or spec.source_channels != 3):
        other = "tensor.color" if tensor.color == "gray" else "channels"
        yield "decode.gray", other, "it makes three grey channels of red, green and blue"
    if tensor.gray_formula and tensor.color != "gray":
        yield "tensor.gray_formula", "tensor.color", "only gray has a formula"
    if tensor.dtype == "uint8" and spec.input_dtype != "uint8":
        yield "tensor.dtype", "input_dtype", "uint8 cannot hold such values"
    if spec.decode.reduced and (spec.input, spec.input_dtype) != ("encoded", "uint8"):
        other = "input_dtype" if spec.input == "encoded" else "input"
        yield "decode.reduced", other, "only a JPEG can be decoded at a smaller size"
    if spec.model and spec.model.normalize_beside and not spec.has_uint8_canvas:
        yield "model.normalize_beside", "tensor", "it needs an 8-bit canvas to normalise"


def _of_other_kinds(spec: Spec) -> Iterator[Clash]:
    resize, pad, tensor = spec.resize, spec.pad, spec.tensor
    margins = pad.margins or Margins()
    only_for = {
        "clip.frames": (spec.clip.frames, ["clip"]),
        "tensor.layout": (tensor.layout == "tchw", ["clip"]),
        "resize.depth": (resize.depth, ["volume"]),
        "pad.depth_border": (pad.depth_border, ["clip", "volume"]),
        "pad.margins": (margins.front or margins.back, ["clip", "volume"]),
    }
    for key, (is_set, inputs) in only_for.items():
        if is_set and spec.input not in inputs:
            yield key, "input", f"that is for a {' or a '.join(inputs)}"


def _of_arrays(spec: Spec) -> Iterator[Clash]:
    resize, pad, margins = spec.resize, spec.pad, spec.pad.margins or Margins()
    if not spec.has_pictures:
        kind = f"a {spec.input}"
        if resize.mode not in ("not_larger", "stretch", "none"):
            yield "resize.mode", "input", f"{kind} takes not_larger, stretch or none"
        if spec.crop:
            yield "crop", "input", f"{kind} is not cropped"
        if resize.filter not in _INTERPOLATING and resize.mode != "none":
            yield "resize.filter", "input", f"{kind} takes opencv_linear or opencv_nearest"
        if resize.rounding == "dali":
            yield "resize.rounding", "input", "DALI's rounding is offered for images only"
        if "size" in spec.per_request:
            yield "per_request", "input", "a request's size is a height and a width"
    if spec.input == "signal" and (margins.top or margins.bottom or pad.axes == "height"):
        yield "pad.margins" if pad.margins else "pad.axes", "input", "a signal has only a width"


def check_input_values(settings: Settings) -> None:
    spec = settings.spec
    for key, values in (
        ("tensor.mean", spec.mean),
        ("tensor.std", spec.std),
        ("pad.fill", spec.fill),
    ):
        if len(values) != (count := spec.tensor_channels):
            each = {1: "", 3: ", or three for the three channels"}.get(count, f", or {count}")
            raise InputError(f"{settings.describe(key)}: give one number{each}.")
    if spec.resize.width > LONGEST_SIDE and spec.input != "signal":
        raise InputError(
            f"{settings.describe('resize.width')}: it must be less than or equal to {LONGEST_SIDE}."
        )
    if spec.input == "volume" and spec.resize.mode != "none" and not spec.resize.depth:
        raise InputError("A volume needs a depth beside its height and width. Add --depth.")
