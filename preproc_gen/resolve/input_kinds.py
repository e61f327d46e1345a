"""This module holds the defaults and the rules for inputs other than one 8-bit RGB image."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.settings import Settings
from preproc_gen.spec.fields import LONGEST_SIDE
from preproc_gen.spec.model import Spec
from preproc_gen.spec.preprocess import Margins

_FILTERS_FOR_ARRAYS = ("opencv_linear", "torchvision_bilinear", "opencv_nearest")


class Conflict(NamedTuple):
    """Holds two settings that cannot both apply. `key` is the one to drop, if it is a default."""

    key: str
    other_key: str
    reason: str


def with_input_defaults(settings: Settings) -> Settings:
    """Return the settings with the defaults that suit their kind of input."""
    defaults = _value_defaults(settings) | _size_defaults(settings)
    for key, value in defaults.items():
        settings = settings.with_default(key, value, "the kind of input")
    return settings


def _value_defaults(settings: Settings) -> dict[str, Any]:
    """Return the defaults for an input whose channels or type are not those of 8-bit RGB."""
    spec = settings.spec
    defaults: dict[str, Any] = {}
    if not settings.layer_of("input") and (spec.channels or spec.input_dtype == "float32"):
        defaults["input"] = "raw"
    if spec.input_dtype != "uint8":
        # A preset's scale and fill are meant for 8-bit images.
        if not settings.is_explicit("tensor.divide_by"):
            scales_to_1 = spec.tensor.divide_by == 255
            is_16_bit = spec.input_dtype == "uint16"
            defaults["tensor.divide_by"] = 65535 if scales_to_1 and is_16_bit else 1
        if spec.pad.fill and not settings.is_explicit("pad.fill"):
            defaults["pad.fill"] = spec.pad.fill if spec.pad.after_normalize else None
    return defaults


def _size_defaults(settings: Settings) -> dict[str, Any]:
    """Return the defaults for the size of a volume or a signal."""
    spec = settings.spec
    defaults: dict[str, Any] = {}
    if not spec.has_pictures:
        size_keys = ("resize.mode", "resize.width", "resize.height", "resize.depth")
        if not any(map(settings.layer_of, size_keys)):
            defaults["resize.mode"] = "none"
        elif spec.input == "volume" and not settings.layer_of("resize.depth"):
            is_cube = spec.resize.height == spec.resize.width
            defaults["resize.depth"] = spec.resize.height if is_cube else None
    if spec.input == "signal":
        defaults["resize.height"] = 1
    return defaults


def input_conflicts(spec: Spec) -> Iterator[Conflict]:
    """Yield the settings that do not suit the input's kind, channels or type."""
    yield from _channel_conflicts(spec)
    yield from _type_conflicts(spec)
    yield from _third_axis_conflicts(spec)
    if not spec.has_pictures:
        yield from _volume_and_signal_conflicts(spec)


def check_input_values(settings: Settings) -> None:
    """Refuse sizes, and values for each channel, that do not fit the input."""
    spec, channels = settings.spec, settings.spec.tensor_channels
    per_channel = {"tensor.mean": spec.mean, "tensor.std": spec.std, "pad.fill": spec.fill}
    for key, values in per_channel.items():
        if len(values) != channels:
            count = "three" if channels == 3 else channels
            alternative = f", or {count} for the {count} channels" if channels > 1 else ""
            raise InputError(
                f"{settings.describe(key)} has {len(values)} numbers: give one number{alternative}."
            )
    if spec.resize.width > LONGEST_SIDE and spec.input != "signal":
        raise InputError(
            f"{settings.describe('resize.width')}: it must be less than or equal to {LONGEST_SIDE}."
        )
    if spec.input == "volume" and spec.resize.mode != "none" and not spec.resize.depth:
        raise InputError("A volume needs a depth beside its height and width. Add --depth.")


def _channel_conflicts(spec: Spec) -> Iterator[Conflict]:
    tensor = spec.tensor
    if spec.input == "encoded" and spec.channels:
        reason = "a file is always read as RGB; for one channel, use --color gray"
        yield Conflict("channels", "input", reason)
    if spec.source_channels != 3 and tensor.color != "rgb":
        yield Conflict("tensor.color", "channels", "bgr and gray are made from an RGB input")
    if spec.decode.gray and (tensor.color == "gray" or spec.source_channels != 3):
        other_key = "tensor.color" if tensor.color == "gray" else "channels"
        yield Conflict("decode.gray", other_key, "it turns an RGB input into three grey channels")
    if tensor.gray_formula and tensor.color != "gray":
        yield Conflict("tensor.gray_formula", "tensor.color", "only --color gray uses a formula")


def _type_conflicts(spec: Spec) -> Iterator[Conflict]:
    if spec.input == "encoded" and spec.input_dtype == "float32":
        reason = "floating-point values must be sent as raw arrays, not as files"
        yield Conflict("input_dtype", "input", reason)
    if spec.input_dtype != "uint8":
        if spec.tensor.dtype == "uint8":
            yield Conflict("tensor.dtype", "input_dtype", "uint8 cannot hold the input's values")
        if spec.decode.bits:
            reason = "this input is not cut to 8 bits; give its range in tensor.divide_by"
            yield Conflict("decode.bits", "input_dtype", reason)
    if spec.decode.reduced and (spec.input, spec.input_dtype) != ("encoded", "uint8"):
        other_key = "input_dtype" if spec.input == "encoded" else "input"
        yield Conflict("decode.reduced", other_key, "only a JPEG can be decoded at a smaller size")
    if spec.model and spec.model.normalize_beside and not spec.has_uint8_canvas:
        reason = "it needs an 8-bit RGB canvas that is padded before it is normalised"
        yield Conflict("model.normalize_beside", "tensor", reason)


def _third_axis_conflicts(spec: Spec) -> Iterator[Conflict]:
    """Yield the settings for a clip's time axis or a volume's depth, if the input lacks it."""
    if spec.input != "clip":
        if spec.clip.frames:
            yield Conflict("clip.frames", "input", "only a clip has frames")
        if spec.tensor.layout == "tchw":
            yield Conflict("tensor.layout", "input", "only a clip has a time axis")
    if spec.input != "volume" and spec.resize.depth:
        yield Conflict("resize.depth", "input", "only a volume is resized in depth")
    if spec.axes != 3:
        margins = spec.pad.margins or Margins()
        reason = "only a clip or a volume has that axis"
        if spec.pad.depth_border:
            yield Conflict("pad.depth_border", "input", reason)
        if margins.front or margins.back:
            yield Conflict("pad.margins", "input", reason)


def _volume_and_signal_conflicts(spec: Spec) -> Iterator[Conflict]:
    resize, pad, kind = spec.resize, spec.pad, f"a {spec.input}"
    if resize.mode not in ("not_larger", "stretch", "none"):
        yield Conflict("resize.mode", "input", f"{kind} takes not_larger, stretch or none")
    if spec.crop:
        yield Conflict("crop", "input", f"{kind} cannot be cropped")
    if resize.filter not in _FILTERS_FOR_ARRAYS and resize.mode != "none":
        yield Conflict("resize.filter", "input", f"{kind} takes opencv_linear or opencv_nearest")
    if resize.rounding == "dali":
        yield Conflict("resize.rounding", "input", "DALI's rounding applies only to images")
    if "size" in spec.per_request:
        yield Conflict("per_request", "input", "a request can set the size only of images")
    margins = pad.margins or Margins()
    if spec.input == "signal" and (margins.top or margins.bottom or pad.axes == "height"):
        key = "pad.margins" if pad.margins else "pad.axes"
        yield Conflict(key, "input", "a signal has only a width")
