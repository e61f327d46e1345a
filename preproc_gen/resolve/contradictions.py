"""This module turns merged settings into a complete spec, and refuses those that conflict."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from preproc_gen.build.engines.registry import ENGINES, engine_for
from preproc_gen.models.network_file import is_plan
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.cores import with_cores
from preproc_gen.resolve.input_kinds import (
    Conflict,
    check_input_values,
    input_conflicts,
    with_input_defaults,
)
from preproc_gen.resolve.settings import Settings
from preproc_gen.spec import targets
from preproc_gen.spec.model import FORMAT, Spec

# When one of these is the first key of a conflict, and only a preset or a default set it, it takes
# this value. The mean and the std are not listed: dropping one would silently change the tensor.
_NEUTRAL_VALUES: dict[str, Any] = {
    "crop": None,
    "pad.fill": None,
    "pad.stride": None,
    "pad.sides": "none",
    "pad.after_normalize": False,
    "resize.max_size": None,
    "resize.multiple": None,
    "resize.max_width": None,
    "pad.depth_border": None,
    "clip.frames": None,
    "tensor.divide_by": 1,
}
_MODES_FOR_A_SQUARE = ("stretch", "not_smaller", "none")
# These modes give an output whose size follows the image's proportions.
_UNBOUNDED_MODES = ("not_smaller", "at_least", "least_change")
_LONGEST_KUBERNETES_NAME = 253


def complete_spec(settings: Settings) -> Spec:
    """Return a complete spec: drop the defaults that conflict, and fill in the unset keys.

    A setting is explicit if the user gave it. Only a setting that is not explicit can be dropped.

    Raises:
        InputError: Two settings conflict, and neither may be dropped; or a value is out of range.
    """
    if _has_fill_in_wrong_units(settings):
        # A preset's fill is in grey levels, which mean nothing after normalising.
        settings = settings.with_default("pad.fill", None, settings.origin("pad.fill"))
    settings = _with_square_defaults(with_input_defaults(settings))
    # Dropping a default changes the spec, so the search for conflicts starts again each time.
    while conflict := next(_conflicts(settings.spec), None):
        key, other_key, reason = conflict
        if key not in _NEUTRAL_VALUES or settings.is_explicit(key):
            raise InputError(
                f"{settings.describe(key)} contradicts {settings.describe(other_key)}: {reason}. "
                "Change or remove one of them."
            )
        settings = settings.with_default(key, _NEUTRAL_VALUES[key], settings.origin(other_key))
    check_input_values(settings)
    _check_fill(settings)
    _check_tensor_stays_finite(settings)
    _check_kubernetes_names(settings)
    spec = _with_capable_engine(settings)
    spec = with_cores(spec, settings)
    return _completed(spec)


def _has_fill_in_wrong_units(settings: Settings) -> bool:
    """Return whether the user asked to pad after normalising, but gave no fill for that."""
    return (
        settings.spec.pad.after_normalize
        and settings.is_explicit("pad.after_normalize")
        and not settings.is_explicit("pad.fill")
    )


def _with_square_defaults(settings: Settings) -> Settings:
    """Change the defaults that `pad.to_square` cannot work with, so it needs no other setting."""
    spec, origin = settings.spec, settings.origin("pad.to_square")
    if spec.pad.to_square:
        if spec.resize.mode == "not_larger" and not settings.is_explicit("resize.mode"):
            settings = settings.with_default("resize.mode", "stretch", origin)
        if spec.pad.sides == "none" and not settings.is_explicit("pad.sides"):
            settings = settings.with_default("pad.sides", "two-sided", origin)
    return settings


def _conflicts(spec: Spec) -> Iterator[Conflict]:
    rules = (
        _square_conflicts,
        _square_order_conflicts,
        _size_limit_conflicts,
        _resize_mode_conflicts,
        _crop_conflicts,
        _request_size_conflicts,
        _border_conflicts,
        _padding_conflicts,
        input_conflicts,
        _uint8_conflicts,
        _network_conflicts,
        _serving_conflicts,
        _kubernetes_conflicts,
    )
    for find_conflicts in rules:
        yield from find_conflicts(spec)


def _square_conflicts(spec: Spec) -> Iterator[Conflict]:
    pad = spec.pad
    if not pad.to_square:
        return
    if spec.axes != 2:
        yield Conflict("pad.to_square", "input", "only an image can be padded to a square")
    if spec.resize.mode not in _MODES_FOR_A_SQUARE:
        reason = "with a square, resize.mode must be stretch (the usual one), not_smaller or none"
        yield Conflict("resize.mode", "pad.to_square", reason)
    if pad.sides == "none":
        yield Conflict("pad.to_square", "pad.sides", "the padding must be one-sided or two-sided")
    reason = "the square alone decides how much is padded"
    if pad.stride:
        yield Conflict("pad.stride", "pad.to_square", reason)
    if pad.margins:
        yield Conflict("pad.margins", "pad.to_square", reason)
    if pad.axes != "both":
        yield Conflict("pad.axes", "pad.to_square", "with a square, pad.axes must be both")


def _square_order_conflicts(spec: Spec) -> Iterator[Conflict]:
    """Yield the settings that cannot apply because the square is padded before the resize."""
    if not spec.pad.to_square:
        return
    if spec.pad.after_normalize:
        reason = "the square is padded before it is resized and normalised"
        yield Conflict("pad.after_normalize", "pad.to_square", reason)
    if spec.tensor.mask:
        reason = "the resize blends the padding into the image, so no mask is exact"
        yield Conflict("tensor.mask", "pad.to_square", reason)
    if spec.decode.reduced:
        yield Conflict("decode.reduced", "pad.to_square", "the square is made at the full size")


def _size_limit_conflicts(spec: Spec) -> Iterator[Conflict]:
    resize, mode = spec.resize, spec.resize.mode
    if resize.max_size and mode not in ("not_smaller", "at_least"):
        reason = "only not_smaller and at_least limit the long side"
        yield Conflict("resize.max_size", "resize.mode", reason)
    if mode == "at_least" and not resize.max_size:
        yield Conflict("resize.mode", "resize.max_size", "at_least needs a limit on the long side")
    if resize.max_width and mode != "fit_height":
        yield Conflict("resize.max_width", "resize.mode", "only fit_height widens with the image")
    if resize.max_width and "size" in spec.per_request:
        yield Conflict("resize.max_width", "per_request", "it needs one fixed minimum width")
    if resize.max_width and resize.max_width < resize.width:
        yield Conflict("resize.max_width", "resize.width", "the maximum is below the minimum")
    if resize.multiple and mode != "least_change" and not resize.max_size:
        reason = "only least_change, and a mode with resize.max_size, round to a multiple"
        yield Conflict("resize.multiple", "resize.mode", reason)
    if mode in ("least_change", "at_least", "fit_height"):
        if not resize.upscale:
            yield Conflict("resize.upscale", "resize.mode", "only not_larger can avoid enlarging")
        if resize.rounding == "dali":
            yield Conflict("resize.rounding", "resize.mode", "only not_larger has DALI's rounding")


def _resize_mode_conflicts(spec: Spec) -> Iterator[Conflict]:
    resize, pad, mode = spec.resize, spec.pad, spec.resize.mode
    if pad.stride and mode not in ("not_larger", "fit_height"):
        yield Conflict(
            "pad.stride", "resize.mode", "only not_larger and fit_height pad to a stride"
        )
    if spec.crop and mode not in ("not_smaller", "stretch"):
        reason = "a crop needs not_smaller or stretch, so that the image always covers it"
        yield Conflict("crop", "resize.mode", reason)
    has_no_target = mode in (*_UNBOUNDED_MODES, "none")
    if has_no_target and pad.sides != "none" and not (pad.margins or pad.to_square):
        reason = "this mode has no canvas size to pad up to; use pad.margins"
        yield Conflict("pad.sides", "resize.mode", reason)
    if mode == "not_smaller" and not resize.upscale:
        yield Conflict(
            "resize.upscale", "resize.mode", "a small image must grow to cover the target"
        )
    if mode == "not_smaller" and resize.rounding == "dali":
        yield Conflict("resize.rounding", "resize.mode", "only not_larger has DALI's rounding")
    if resize.max_size and (resize.height != resize.width or resize.max_size < resize.height):
        reason = "the height and the width must be equal, and no larger than the limit"
        yield Conflict("resize.height", "resize.max_size", reason)
    if mode in _UNBOUNDED_MODES and not spec.crop and resize.filter == "opencv_cubic":
        reason = "opencv_cubic needs a bounded size; add a crop"
        yield Conflict("resize.filter", "resize.mode", reason)


def _crop_conflicts(spec: Spec) -> Iterator[Conflict]:
    resize = spec.resize
    if spec.crop:
        for side in ("height", "width"):
            if getattr(spec.crop, side) > getattr(resize, side):
                reason = "the crop is larger than the resized image"
                yield Conflict(f"crop.{side}", f"resize.{side}", reason)
        if resize.max_size:
            reason = "limiting the long side may make an image smaller than the crop"
            yield Conflict("resize.max_size", "crop", reason)
        if spec.pad.margins:
            yield Conflict("pad.margins", "crop", "a cropped image cannot have margins")


def _request_size_conflicts(spec: Spec) -> Iterator[Conflict]:
    resize = spec.resize
    if "size" in spec.per_request:
        reason = "with that setting, a request cannot set the size"
        if spec.crop:
            yield Conflict("per_request", "crop", reason)
        if resize.max_size:
            yield Conflict("per_request", "resize.max_size", reason)
        if resize.mode == "none":
            yield Conflict("per_request", "resize.mode", reason)
        if max(resize.height, resize.width) > spec.limits.request_size:
            yield Conflict("limits.request_size", "resize", "the default size is over the limit")


def _border_conflicts(spec: Spec) -> Iterator[Conflict]:
    pad = spec.pad
    if pad.border == "constant":
        return
    # A clip or a volume whose depth has a constant border still uses the fill there.
    if pad.depth_border != "constant":
        if pad.fill:
            yield Conflict("pad.fill", "pad.border", "only a constant border has a fill")
        if "fill" in spec.per_request:
            yield Conflict("per_request", "pad.border", "only a constant border has a fill")
    if spec.engine == "dali" and spec.serving.triton < targets.FIRST_DALI_2_TAG:
        reason = (
            f"DALI {targets.dali_version(spec.serving.triton)} pads only with a constant; "
            f"the first tag with other borders is {targets.FIRST_DALI_2_TAG}"
        )
        yield Conflict("pad.border", "serving.triton", reason)


def _padding_conflicts(spec: Spec) -> Iterator[Conflict]:
    pad = spec.pad
    if pad.odd_pixel == "drop" and not pad.to_square:
        reason = "padding after the resize must reach the canvas's exact size"
        yield Conflict("pad.odd_pixel", "pad.to_square", reason)
    if pad.margins:
        yield from _margin_conflicts(spec)
    elif pad.sides == "none":
        yield from _no_padding_conflicts(spec)
    if "fill" in spec.per_request and not spec.pads and not spec.clip.frames:
        other_key = "pad.sides" if pad.sides == "none" else "resize.mode"
        yield Conflict("per_request", other_key, "there is no padding to fill")


def _margin_conflicts(spec: Spec) -> Iterator[Conflict]:
    pad, reason = spec.pad, "margins fix the padding on all four sides"
    if pad.stride:
        yield Conflict("pad.stride", "pad.margins", reason)
    if pad.axes != "both":
        yield Conflict("pad.axes", "pad.margins", reason)
    if pad.sides == "one-sided":
        yield Conflict("pad.sides", "pad.margins", reason)


def _no_padding_conflicts(spec: Spec) -> Iterator[Conflict]:
    pad, reason = spec.pad, "there is no padding for it to act on"
    if pad.stride:
        yield Conflict("pad.stride", "pad.sides", reason)
    if pad.axes != "both":
        yield Conflict("pad.axes", "pad.sides", reason)
    if spec.clip.frames:
        # A short clip is padded in time, so its fill and border still apply.
        return
    if pad.fill:
        yield Conflict("pad.fill", "pad.sides", reason)
    if pad.border != "constant":
        yield Conflict("pad.border", "pad.sides", reason)


def _uint8_conflicts(spec: Spec) -> Iterator[Conflict]:
    if spec.tensor.dtype != "uint8":
        return
    reason = "uint8 holds plain pixels, so it cannot be normalised"
    for key, neutral in (("mean", (0, 0, 0)), ("std", (1, 1, 1)), ("divide_by", 1)):
        if getattr(spec.tensor, key) != neutral:
            yield Conflict(f"tensor.{key}", "tensor.dtype", reason)
    if spec.pad.after_normalize:
        yield Conflict("pad.after_normalize", "tensor.dtype", reason)


def _network_conflicts(spec: Spec) -> Iterator[Conflict]:
    network = spec.model
    if not network:
        return
    if network.fuse and network.normalize_beside:
        reason = "fusing moves the normalising inside the network"
        yield Conflict("model.normalize_beside", "model.fuse", reason)
    is_half_precision = network.precision == "float16"
    if network.accelerator or is_half_precision:
        key = "model.accelerator" if network.accelerator else "model.precision"
        if is_plan(network.path):
            reason = "it applies to an ONNX model, and a TensorRT plan is already built"
            yield Conflict(key, "model.path", reason)
        if spec.serving.device != "gpu":
            yield Conflict(key, "serving.device", "it needs a GPU; add --device gpu")
    if is_half_precision and not network.accelerator:
        reason = "only TensorRT converts a model to float16; add --accelerator tensorrt"
        yield Conflict("model.precision", "model.accelerator", reason)


def _serving_conflicts(spec: Spec) -> Iterator[Conflict]:
    limits = spec.limits
    if spec.serving.base64 and spec.input != "encoded":
        yield Conflict("serving.base64", "input", "base64 carries a file, not raw pixels")
    if limits.batch_megapixels and limits.batch_megapixels < limits.megapixels:
        reason = "a batch must have room for the largest image"
        yield Conflict("limits.batch_megapixels", "limits.megapixels", reason)


def _kubernetes_conflicts(spec: Spec) -> Iterator[Conflict]:
    cluster = spec.kubernetes
    if not cluster:
        return
    for key in ("storage_class", "sub_path"):
        if cluster.repository and getattr(cluster, key):
            reason = "it applies to a volume, and the repository is in a bucket"
            yield Conflict(f"kubernetes.{key}", "kubernetes.repository", reason)
    for key in ("repository", "storage_class", "sub_path"):
        if cluster.models_in_image and getattr(cluster, key):
            reason = "the pods read the models from one place: a claim, a bucket or the image"
            yield Conflict(f"kubernetes.{key}", "kubernetes.models_in_image", reason)
    if cluster.min_replicas > cluster.max_replicas:
        reason = "the minimum is above the maximum"
        yield Conflict("kubernetes.min_replicas", "kubernetes.max_replicas", reason)


def _largest_input_value(spec: Spec) -> int:
    """Return the largest value of the input's integer type, or 0 for floating-point input.

    Floats have no such bound, so the server checks each result instead.
    """
    return {"uint8": 255, "uint16": 65535, "float32": 0}[spec.input_dtype]


def _check_fill(settings: Settings) -> None:
    """Refuse a fill that the input's integer type cannot hold."""
    spec = settings.spec
    largest = _largest_input_value(spec)
    is_in_input_units = largest and not spec.pad.after_normalize
    fits_input_type = all(value % 1 == 0 and 0 <= value <= largest for value in spec.fill)
    if is_in_input_units and not fits_input_type:
        raise InputError(f"{settings.describe('pad.fill')}: use whole numbers from 0 to {largest}.")


def _check_tensor_stays_finite(settings: Settings) -> None:
    """Refuse a normalisation or a fill that would overflow the tensor's type."""
    spec, tensor = settings.spec, settings.spec.tensor
    if tensor.dtype == "uint8":
        return
    largest_output = float(np.finfo(tensor.dtype).max)
    for mean, std in zip(spec.mean, spec.std, strict=True):
        # The engines compute (value - shift) / scale in float32, so those must fit as well.
        shift, scale = mean * tensor.divide_by, std * tensor.divide_by
        largest_shifted = max(abs(shift), abs(_largest_input_value(spec) - shift))
        overflows_float32 = max(largest_shifted, scale) > float(np.finfo(np.float32).max)
        if overflows_float32 or largest_shifted > largest_output * scale:
            # The message names the first of these keys that the user set.
            keys = ("tensor.std", "tensor.mean", "tensor.divide_by")
            key = next(filter(settings.is_explicit, keys), keys[0])
            raise InputError(
                f"{settings.describe(key)} contradicts {settings.describe('tensor.dtype')}: "
                f"values would pass {largest_output:g} and become infinite. Change one of them."
            )
    if max(map(abs, spec.fill)) > largest_output:
        raise InputError(
            f"{settings.describe('pad.fill')}: {tensor.dtype} holds values only up to "
            f"{largest_output:g}. Use a smaller fill."
        )


def _check_kubernetes_names(settings: Settings) -> None:
    for key in ("claim", "secret", "storage_class"):
        name = getattr(settings.spec.kubernetes, key, None)
        if not name:
            continue
        has_misplaced_dot = re.search(r"[.-]\.|\.-", name)
        if len(name) > _LONGEST_KUBERNETES_NAME or has_misplaced_dot:
            raise InputError(
                f"{settings.describe(f'kubernetes.{key}')}: a Kubernetes name has up to "
                f"{_LONGEST_KUBERNETES_NAME} characters, with a letter or a digit on each side of "
                "every '.'."
            )


def _with_capable_engine(settings: Settings) -> Spec:
    """Return the spec, switched to another engine if its default one lacks a feature."""
    spec = settings.spec
    missing_feature = engine_for(spec).unsupported_reason(spec)
    if not missing_feature:
        return spec
    capable = next(name for name, engine in ENGINES.items() if not engine.unsupported_reason(spec))
    # A user who asked for a GPU must agree before preprocessing moves to the CPU.
    if settings.is_explicit("engine") or spec.serving.device == "gpu":
        raise InputError(f"{missing_feature}. Use --engine {capable}, which runs on the CPU.")
    return spec.model_copy(update={"engine": capable})


def _completed(spec: Spec) -> Spec:
    """Return the spec with values for its fill and for the serving keys that are still unset."""
    serving = engine_for(spec).serving(spec)
    serving |= spec.serving.only_unset(warmup=spec.serving.device == "gpu")
    fill = spec.fill if spec.uses_fill else None
    if fill and len(fill) == 1:
        # Loading a spec turns one value into three, and a stored spec must equal this one.
        fill *= 3
    spec = spec.changed("serving", **serving).changed("pad", fill=fill)
    per_request = tuple(sorted(set(spec.per_request)))
    return spec.model_copy(update={"format": FORMAT, "per_request": per_request})
