"""This module converts the config of a transformers image processor to spec settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.importers.processor_classes import (
    PROCESSOR_CLASSES,
    ProcessorClass,
    find_processor_class,
)
from preproc_gen.resolve.importers.record import ConfigReader, Imported, UnsupportedConfig

CLASS_KEYS = ("image_processor_type", "feature_extractor_type")
# The caller copies this key from the model's config.json when the processor names no class.
MODEL_TYPE = "model_type"

# These keys concern annotations or bookkeeping, and never change the pixels of an RGB image.
_IRRELEVANT_KEYS = (
    *CLASS_KEYS,
    MODEL_TYPE,
    "processor_class",
    "format",
    "do_convert_annotations",
    "do_reduce_labels",
    "reduce_labels",
    "mask_size",
    "mask_pad_size",
    "do_convert_rgb",
    "_valid_processor_keys",
    "transformers_version",
    "disable_grouping",
    "device",
    "return_tensors",
    "return_segmentation_masks",
    "model_input_names",
)
# The classes give these keys different defaults, so a config without a class must state them all.
_KEYS_WITHOUT_A_COMMON_DEFAULT = ("size", "resample", "do_normalize", "image_mean", "image_std")
# A config's `resample` is one of Pillow's numbers for its filters.
_FILTERS = {0: "pillow_nearest", 1: "pillow_lanczos", 2: "pillow_bilinear", 3: "pillow_bicubic"}
# YOLOS cuts each side down to a multiple of its patch size.
_YOLOS_PATCH = 16
# From this size on, ConvNeXt's processor stretches the image and takes no crop.
_CONVNEXT_STRETCH_SIZE = 384

Values = dict[str, Any]


def from_huggingface(content: Mapping[str, Any], source: str) -> Imported:
    """Return the preprocessing that an image processor's config describes.

    Raises:
        UnsupportedConfig: The class, a key or a value is unknown here.
        InputError: The config does not say which class it is for.
    """
    processor = _processor_class(content, source)
    config = ConfigReader(source, content, processor.defaults)
    config.reject_unknown_keys([*processor.defaults, *_IRRELEVANT_KEYS, "data_format"])
    if content.get("data_format") not in (None, "channels_first"):
        raise config.unsupported("data_format", "remove it, and use --layout hwc")
    if not any(content.get(key) for key in CLASS_KEYS):
        config.assumptions.append(f"the {processor.name} processor")

    returns_mask = processor.name in ("detr", "conditionaldetr", "deformabledetr")
    values: Values = {"resize.mode": "none", "tensor.mask": returns_mask}
    if config.get("do_resize", bool):
        values |= _resize(config, processor)
    if config.get("do_center_crop", bool):
        values |= _center_crop(config, processor, values)
    values |= _pixel_values(config, processor)
    if config.get("do_pad", bool) and config.has("pad_size"):
        values |= _padding(config, values)
    return with_output_hints(config.result(values), content)


def with_output_hints(imported: Imported, content: Mapping[str, Any]) -> Imported:
    """Add what a processor's class implies about the outputs of the model that follows it."""
    processor = find_processor_class(class_name(content) or "vit")
    if processor is None:
        return imported
    model_settings = {}
    pads = imported.layer.values["pad.sides"] != "none"
    if processor.is_detector and pads and content.get("do_convert_annotations") is not False:
        # In training, the processor rescaled the boxes to fractions of the padded canvas.
        model_settings["model.boxes_in"] = "canvas"
    return replace(imported, decoders=processor.decoders, model_settings=model_settings)


def class_name(content: Mapping[str, Any]) -> str | None:
    """Return the processor class that a config names or, failing that, its model type."""
    return next((str(content[key]) for key in (*CLASS_KEYS, MODEL_TYPE) if content.get(key)), None)


def _processor_class(content: Mapping[str, Any], source: str) -> ProcessorClass:
    """Return the class that a config names. A config without one must state all that varies."""
    if name := class_name(content):
        processor = find_processor_class(name)
        if processor is None:
            raise UnsupportedConfig(
                f"{source}: the defaults of the processor '{name}' are not built in."
            )
        return processor
    if not {"size", "image_mean"} & content.keys():
        raise InputError(
            f"{source} describes no preprocessing. Expected a preprocessor_config.json or "
            "processor_config.json from transformers, or a config.json from timm."
        )
    unclear_keys = [key for key in _KEYS_WITHOUT_A_COMMON_DEFAULT if content.get(key) is None]
    size = content.get("size")
    # One number may be the side of a square or the short side, and a short side may imply a crop.
    has_clear_size = isinstance(size, dict) and ("height" in size or "do_center_crop" in content)
    if not has_clear_size:
        unclear_keys.append("size")
    if unclear_keys:
        raise InputError(
            f"{source} does not name its processor class, and '{unclear_keys[0]}' depends "
            'on the class. Add a line such as "image_processor_type": "ViTImageProcessor", or put '
            "the model's config.json beside it."
        )
    return PROCESSOR_CLASSES["vit"]


def _resize(config: ConfigReader, processor: ProcessorClass) -> Values:
    resample = config.get("resample", int)
    if resample not in _FILTERS:
        raise config.unsupported(
            "resample", "it should be 0 (nearest), 1 (Lanczos), 2 (bilinear) or 3 (bicubic)"
        )
    return {"resize.filter": _FILTERS[resample]} | _resize_rule(config, processor)


def _resize_rule(config: ConfigReader, processor: ProcessorClass) -> Values:
    """Return the resize's mode and size. The keys under `size` and the class decide them."""
    size = _size(config)
    keys = set(size)
    if processor.name == "convnext":
        if keys == {"shortest_edge"}:
            return _convnext_rule(config, size["shortest_edge"])
    elif processor.name == "sam":
        if keys == {"longest_edge"}:
            side = size["longest_edge"]
            return _resize_values("not_larger", side, side) | {"resize.rounding": "half_up"}
    elif processor.name == "dpt":
        if keys == {"height", "width"}:
            return _dpt_rule(config, size["height"], size["width"])
    elif keys == {"height", "width"}:
        return _resize_values("stretch", size["height"], size["width"])
    elif keys == {"max_height", "max_width"}:
        return _resize_values("not_larger", size["max_height"], size["max_width"])
    elif keys in ({"shortest_edge"}, {"shortest_edge", "longest_edge"}):
        return _short_side_rule(config, processor, size)
    raise config.unsupported("size", f"the {processor.name} processor has no rule for these keys")


def _size(config: ConfigReader) -> dict[str, int]:
    """Return `size` as a mapping. Older configs give one number, whose meaning varies by class."""
    size = config.get("size", PositiveInt | dict[str, PositiveInt | None])
    if isinstance(size, dict):
        return {key: length for key, length in size.items() if length}
    if config.get("default_to_square", bool):
        return {"height": size, "width": size}
    if config.has("max_size"):
        return {"shortest_edge": size, "longest_edge": config.get("max_size", PositiveInt)}
    return {"shortest_edge": size}


def _short_side_rule(
    config: ConfigReader, processor: ProcessorClass, size: Mapping[str, int]
) -> Values:
    side, longest = size["shortest_edge"], size.get("longest_edge")
    values = _resize_values("not_smaller", side, side) | {"resize.max_size": longest}
    if processor.name == "yolos":
        if not longest:
            raise config.unsupported("size", "YOLOS needs a longest_edge too")
        values["resize.multiple"] = _YOLOS_PATCH
    return values


def _convnext_rule(config: ConfigReader, side: int) -> Values:
    """Return ConvNeXt's resize: to `side / crop_pct` with a crop, or a stretch at large sizes."""
    if side >= _CONVNEXT_STRETCH_SIZE:
        return _resize_values("stretch", side, side)
    resized_side = int(side / config.get("crop_pct", PositiveFloat))
    return _resize_values("not_smaller", resized_side, resized_side) | _crop_values(side, side)


def _dpt_rule(config: ConfigReader, height: int, width: int) -> Values:
    """Return DPT's resize, whose sides are rounded to a multiple."""
    multiple = config.get("ensure_multiple_of", PositiveInt)
    if config.get("keep_aspect_ratio", bool):
        rounding = {"resize.multiple": multiple, "resize.rounding": "half_even"}
        return _resize_values("least_change", height, width) | rounding
    return _resize_values(
        "stretch", round(height / multiple) * multiple, round(width / multiple) * multiple
    )


def _center_crop(config: ConfigReader, processor: ProcessorClass, resize: Values) -> Values:
    """Return the settings of the crop. Refuse one that the resized image may not cover."""
    if not processor.can_crop:
        raise config.unsupported("do_center_crop", f"the {processor.name} processor has no crop")
    height, width = _height_and_width(config, "crop_size")
    covers_crop = (
        resize["resize.mode"] in ("not_smaller", "stretch")
        and not resize.get("resize.max_size")
        and resize["resize.height"] >= height
        and resize["resize.width"] >= width
    )
    if not covers_crop:
        raise config.unsupported("crop_size", "the resized image may be smaller than the crop")
    return _crop_values(height, width)


def _padding(config: ConfigReader, resize: Values) -> Values:
    """Return the settings for zeros at the bottom and the right, added after normalising."""
    resized_size = (resize.get("resize.height"), resize.get("resize.width"))
    is_bounded = resize["resize.mode"] in ("not_larger", "stretch")
    if not is_bounded or _height_and_width(config, "pad_size") != resized_size:
        raise config.unsupported("pad_size", "it should equal the largest size that `size` allows")
    if resize["resize.mode"] == "stretch":
        return {}
    return {"pad.sides": "one-sided", "pad.fill": 0, "pad.after_normalize": True}


def _pixel_values(config: ConfigReader, processor: ProcessorClass) -> Values:
    """Return the settings for the scale, the mean, the deviation and the channel order."""
    rescales = config.get("do_rescale", bool)
    factor = config.get("rescale_factor", PositiveFloat) if rescales else 1
    values: Values = {"tensor.divide_by": round(1 / factor, 9)}
    if processor.name == "mobilevit":
        # This class never normalises, whatever its config says.
        is_bgr = config.get("do_flip_channel_order", bool)
        return values | {"tensor.color": "bgr" if is_bgr else "rgb"}
    mean, std = [0.0] * 3, [1.0] * 3
    if config.get("do_normalize", bool):
        mean, std = _per_channel(config, "image_mean"), _per_channel(config, "image_std")
    if processor.name == "efficientnet":
        if rescales and config.get("rescale_offset", bool):
            # The processor subtracts 1 after rescaling, which is the same as a mean higher by 1.
            mean = [channel_mean + 1 for channel_mean in mean]
        if config.get("include_top", bool):
            # The classifier's preprocessing divides by the deviation a second time.
            second_std = _per_channel(config, "image_std")
            std = [first * second for first, second in zip(std, second_std, strict=True)]
    return values | {"tensor.mean": mean, "tensor.std": std}


def _per_channel(config: ConfigReader, key: str) -> list[float]:
    value = config.get(key, float | list[float])
    values = value if isinstance(value, list) else [value]
    if len(values) not in (1, 3):
        raise config.unsupported(key, "it should have one value, or one for each of R, G and B")
    return values * 3 if len(values) == 1 else values


def _height_and_width(config: ConfigReader, key: str) -> tuple[int, int]:
    size = config.get(key, PositiveInt | dict[str, PositiveInt | None])
    if isinstance(size, int):
        return size, size
    if {name for name, length in size.items() if length} != {"height", "width"}:
        raise config.unsupported(key, "it should be one number, or a height and a width")
    return size["height"], size["width"]


def _resize_values(mode: str, height: int, width: int) -> Values:
    return {"resize.mode": mode, "resize.height": height, "resize.width": width}


def _crop_values(height: int, width: int) -> Values:
    return {"crop.height": height, "crop.width": width, "crop.rounding": "floor"}
