"""Settings that cannot stand together, and those that follow from others."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from preproc_gen.build.engines.registry import ENGINES, engine_for
from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.cores import with_cores
from preproc_gen.resolve.input_kinds import (
    Clash,
    check_input_values,
    input_contradictions,
    with_input_defaults,
)
from preproc_gen.resolve.settings import Settings
from preproc_gen.spec import targets
from preproc_gen.spec.model import FORMAT, Spec

# What a preset's or a default value becomes when it gives way. A mean or a std never does:
# dropping one would change the numbers without a word.
_NEUTRAL: dict[str, Any] = {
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


def _contradictions(spec: Spec) -> Iterator[Clash]:
    for find in (_of_bounds, _of_modes, _of_crop, _of_border, _of_padding, input_contradictions):
        yield from find(spec)
    yield from _of_uint8(spec)
    yield from _of_serving(spec)


def _of_bounds(spec: Spec) -> Iterator[Clash]:
    resize = spec.resize
    if resize.max_size and resize.mode not in ("not_smaller", "at_least"):
        yield "resize.max_size", "resize.mode", "only not_smaller and at_least cap the long side"
    if resize.mode == "at_least" and not resize.max_size:
        yield "resize.mode", "resize.max_size", "at_least needs a cap on the long side"
    if resize.max_width and resize.mode != "fit_height":
        yield "resize.max_width", "resize.mode", "only fit_height widens with the image"
    if resize.max_width and ("size" in spec.per_request or resize.max_width < resize.width):
        other = "per_request" if "size" in spec.per_request else "resize.width"
        yield "resize.max_width", other, "it needs one least width, no greater than itself"
    if resize.multiple and resize.mode != "least_change" and not resize.max_size:
        yield "resize.multiple", "resize.mode", "only least_change and a capped not_smaller take it"
    if resize.mode in ("least_change", "at_least", "fit_height") and (
        resize.rounding == "dali" or not resize.upscale
    ):
        key = "resize.rounding" if resize.upscale else "resize.upscale"
        yield key, "resize.mode", "it is offered for not_larger only"


def _of_modes(spec: Spec) -> Iterator[Clash]:
    resize, pad = spec.resize, spec.pad
    if pad.stride and resize.mode not in ("not_larger", "fit_height"):
        yield "pad.stride", "resize.mode", "a stride trims the padding that not_larger leaves"
    if spec.crop and resize.mode not in ("not_smaller", "stretch"):
        yield "crop", "resize.mode", "a crop needs not_smaller or stretch, to have pixels to take"
    if (
        resize.mode in ("not_smaller", "at_least", "least_change", "none")
        and pad.sides != "none"
        and not pad.margins
    ):
        yield "pad.sides", "resize.mode", "this mode leaves nothing to pad up to; use pad.margins"
    if resize.mode == "not_smaller" and not resize.upscale:
        yield "resize.upscale", "resize.mode", "a small image must grow to cover the target"
    if resize.mode == "not_smaller" and resize.rounding == "dali":
        yield "resize.rounding", "resize.mode", "DALI's rounding is offered for not_larger only"
    if resize.max_size and (resize.height != resize.width or resize.max_size < resize.height):
        yield "resize.height", "resize.max_size", "a cap needs one short side, no longer than it"
    unbounded = resize.mode in ("not_smaller", "at_least", "least_change") and not spec.crop
    if unbounded and resize.filter == "opencv_cubic":
        yield "resize.filter", "resize.mode", "opencv_cubic needs a bounded size; add a crop"


def _of_crop(spec: Spec) -> Iterator[Clash]:
    resize, pad = spec.resize, spec.pad
    if spec.crop:
        for side in ("height", "width"):
            if getattr(spec.crop, side) > getattr(resize, side):
                yield f"crop.{side}", f"resize.{side}", "the crop is larger than the image"
        if resize.max_size:
            yield "resize.max_size", "crop", "a capped image may be smaller than the crop"
        if pad.margins:
            yield "pad.margins", "crop", "a cropped image takes no margins"
    if "size" in spec.per_request and (spec.crop or resize.max_size or resize.mode == "none"):
        other = "crop" if spec.crop else "resize.max_size" if resize.max_size else "resize.mode"
        yield "per_request", other, "a request's size cannot be combined with it"
    if "size" in spec.per_request and max(resize.height, resize.width) > spec.limits.request_size:
        yield "limits.request_size", "resize", "the default size is over the limit"


def _of_uint8(spec: Spec) -> Iterator[Clash]:
    pad, tensor = spec.pad, spec.tensor
    if tensor.dtype == "uint8":
        reason = "uint8 holds plain pixels, so it cannot be normalised"
        for key, plain in (("mean", (0, 0, 0)), ("std", (1, 1, 1)), ("divide_by", 1)):
            if getattr(tensor, key) != plain:
                yield f"tensor.{key}", "tensor.dtype", reason
        if pad.after_normalize:
            yield "pad.after_normalize", "tensor.dtype", reason


def _of_serving(spec: Spec) -> Iterator[Clash]:
    if spec.model and spec.model.fuse and spec.model.normalize_beside:
        yield "model.normalize_beside", "model.fuse", "fusing puts that step inside the network"
    if spec.serving.base64 and spec.input != "encoded":
        yield "serving.base64", "input", "base64 carries a file, not raw pixels"
    if spec.limits.batch_megapixels and spec.limits.batch_megapixels < spec.limits.megapixels:
        yield "limits.batch_megapixels", "limits.megapixels", "a batch must hold the largest image"
    for key in ("storage_class", "sub_path"):
        if spec.kubernetes and spec.kubernetes.repository and getattr(spec.kubernetes, key):
            yield f"kubernetes.{key}", "kubernetes.repository", "a bucket is no volume"
    if spec.kubernetes and spec.kubernetes.min_replicas > spec.kubernetes.max_replicas:
        yield "kubernetes.min_replicas", "kubernetes.max_replicas", "the range is empty"


def _of_border(spec: Spec) -> Iterator[Clash]:
    pad = spec.pad
    if pad.border != "constant":
        reason = "only a constant border has a fill"
        if pad.fill and pad.depth_border != "constant":
            yield "pad.fill", "pad.border", reason
        if "fill" in spec.per_request and pad.depth_border != "constant":
            yield "per_request", "pad.border", reason
        if spec.serving.triton < targets.FIRST_DALI_2_TAG and spec.engine == "dali":
            yield (
                "pad.border",
                "serving.triton",
                f"DALI {targets.dali_version(spec.serving.triton)} pads only with a constant; "
                f"the first tag with other borders is {targets.FIRST_DALI_2_TAG}",
            )


def _of_padding(spec: Spec) -> Iterator[Clash]:
    pad = spec.pad
    shaping = {"pad.stride": bool(pad.stride), "pad.axes": pad.axes != "both"}
    if pad.margins:
        for key, is_set in (shaping | {"pad.sides": pad.sides == "one-sided"}).items():
            if is_set:
                yield key, "pad.margins", "margins fix the padding on all four sides"
    elif pad.sides == "none":
        colouring = {"pad.fill": bool(pad.fill), "pad.border": pad.border != "constant"}
        # A short clip is padded in time even so.
        for key, is_set in (shaping | ({} if spec.clip.frames else colouring)).items():
            if is_set:
                yield key, "pad.sides", "there is no padding for it to act on"
    if "fill" in spec.per_request and not spec.pads and not spec.clip.frames:
        other = "pad.sides" if pad.sides == "none" else "resize.mode"
        yield "per_request", other, "there is no padding to fill"


def _check_values(settings: Settings) -> None:
    spec = settings.spec
    pad, tensor = spec.pad, spec.tensor
    check_input_values(settings)
    # Floating-point input has no bounds, so the server checks each result instead.
    top = {"uint8": 255, "uint16": 65535, "float32": 0}[spec.input_dtype]
    if (
        top
        and not pad.after_normalize
        and any(value % 1 or not 0 <= value <= top for value in spec.fill)
    ):
        raise InputError(f"{settings.describe('pad.fill')}: use whole numbers from 0 to {top}.")
    if tensor.dtype != "uint8":
        largest, keys = float(np.finfo(tensor.dtype).max), ("std", "mean", "divide_by")
        # The graph works in float32, on the mean and std in grey levels.
        single = np.finfo(np.float32)
        for mean, std in zip(spec.mean, spec.std, strict=True):
            shift, scale = mean * tensor.divide_by, std * tensor.divide_by
            farthest = max(abs(shift), abs(top - shift))
            if farthest > largest * scale or max(farthest, scale) > float(single.max):
                key = next((key for key in keys if settings.is_explicit(f"tensor.{key}")), keys[0])
                raise InputError(
                    f"{settings.describe(f'tensor.{key}')} contradicts "
                    f"{settings.describe('tensor.dtype')}: values would pass {largest:g} and "
                    "become infinite. Change one of them."
                )
        if max(map(abs, spec.fill)) > largest:
            raise InputError(
                f"{settings.describe('pad.fill')}: {tensor.dtype} ends at {largest:g}."
            )
    for key in ("claim", "secret", "storage_class"):
        name = getattr(spec.kubernetes, key, None)
        if name and (len(name) > 253 or re.search(r"[.-]\.|\.-", name)):
            raise InputError(
                f"{settings.describe(f'kubernetes.{key}')}: a Kubernetes name has up to 253 "
                "characters, with a letter or a digit on each side of every '.'."
            )


def settle(settings: Settings) -> Spec:
    """Let untyped values give way, refuse what still clashes, and fill in the rest."""
    after_normalize = settings.spec.pad.after_normalize and settings.is_explicit(
        "pad.after_normalize"
    )
    if after_normalize and not settings.is_explicit("pad.fill"):
        # A preset's fill is in grey levels, which mean nothing after normalising.
        settings = settings.with_default("pad.fill", None, settings.origin("pad.fill"))
    settings = with_input_defaults(settings)
    while clash := next(_contradictions(settings.spec), None):
        weaker, other, reason = clash
        if weaker not in _NEUTRAL or settings.is_explicit(weaker):
            raise InputError(
                f"{settings.describe(weaker)} contradicts {settings.describe(other)}: {reason}. "
                "Change or remove one of them."
            )
        settings = settings.with_default(weaker, _NEUTRAL[weaker], settings.origin(other))
    _check_values(settings)
    return _completed(with_cores(_with_able_engine(settings), settings))


def _with_able_engine(settings: Settings) -> Spec:
    spec = settings.spec
    if not (reason := engine_for(spec).lacks(spec)):
        return spec
    able = next(name for name, engine in ENGINES.items() if not engine.lacks(spec))
    # Preprocessing that was asked for on a GPU is not moved off it unasked.
    if settings.is_explicit("engine") or spec.serving.device == "gpu":
        raise InputError(f"{reason}. Use --engine {able}, which runs on the CPU.")
    return spec.model_copy(update={"engine": able})


def _completed(spec: Spec) -> Spec:
    serving = engine_for(spec).serving(spec)
    serving |= spec.serving.where_open(warmup=spec.serving.device == "gpu")
    fill = spec.fill if spec.fills else None
    # As a file would be read, so that a stored spec equals this one.
    fill = fill * 3 if fill and len(fill) == 1 else fill
    spec = spec.changed("serving", **serving).changed("pad", fill=fill)
    return spec.model_copy(
        update={"format": FORMAT, "per_request": tuple(sorted(set(spec.per_request)))}
    )
