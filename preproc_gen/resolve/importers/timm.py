"""This module converts a timm config.json to the settings of timm's evaluation transform."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.importers.record import ConfigReader, Imported

_DEFAULTS = {
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}
# These keys describe the network or its origin, and never change the default transform.
_IRRELEVANT_KEYS = """architecture architectures classifier custom_load description file first_conv
    fixed_input_size global_pool hf_hub_filename hf_hub_id label_descriptions label_names
    label_offset labels license min_input_size notes num_classes num_features origin_url paper_ids
    paper_name pool_size source tag test_crop_pct test_input_size test_pool_size url"""
_INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "nearest")


def from_timm(content: Mapping[str, Any], source: str) -> Imported:
    """Return the preprocessing that a timm config describes."""
    settings = _transform_settings(content, source)
    config = ConfigReader(source, settings, _DEFAULTS)
    config.reject_unknown_keys(["input_size", *_DEFAULTS, *_IRRELEVANT_KEYS.split()])
    channels, height, width = config.get("input_size", tuple[int, PositiveInt, PositiveInt])
    if channels != 3:
        raise config.unsupported("input_size", "the model should take three channels")
    interpolation = config.get("interpolation", str).lower()
    if interpolation not in _INTERPOLATIONS:
        raise config.unsupported(
            "interpolation", f"it should be one of {', '.join(_INTERPOLATIONS)}"
        )
    crop_mode = config.get("crop_mode", str).lower()
    is_centre_square = crop_mode == "center" and height == width
    if not is_centre_square and crop_mode != "squash":
        raise config.unsupported("crop_mode", "it should be squash, or center with a square size")
    crop_fraction = config.get("crop_pct", Annotated[float, Field(gt=0, le=1)])
    if "test_input_size" in settings:
        config.assumptions.append("input_size and not test_input_size, as timm does by default")
    values = {
        "resize.mode": "not_smaller" if is_centre_square else "stretch",
        "resize.height": math.floor(height / crop_fraction),
        "resize.width": math.floor(width / crop_fraction),
        "resize.filter": f"pillow_{interpolation}",
        "crop.height": height,
        "crop.width": width,
        "crop.rounding": "half_even",
        "tensor.mean": config.get("mean", list[float]),
        "tensor.std": config.get("std", list[float]),
    }
    return config.result(values, ["classifier"])


def _transform_settings(content: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Return the part of the config that describes the transform, at the model's real size."""
    # transformers' wrapper for timm saves these settings as `data_config`. Old configs are flat.
    if "pretrained_cfg" in content:
        settings = content["pretrained_cfg"]
    else:
        settings = content.get("data_config", content)
    model_arguments = content.get("model_args") or {}
    if not isinstance(settings, dict) or not isinstance(model_arguments, dict):
        raise InputError(
            f"{source}: pretrained_cfg and model_args should be JSON objects. Save the model again."
        )
    input_size = settings.get("input_size")
    if not isinstance(input_size, list) or len(input_size) != 3:
        return settings
    # When timm loads a model, the arguments that built it override the saved input size.
    channels = model_arguments.get("in_chans") or input_size[0]
    sides = input_size[1:]
    takes_any_size = (
        model_arguments.get("dynamic_img_size") or model_arguments.get("strict_img_size") is False
    )
    image_size = model_arguments.get("img_size")
    if image_size and settings.get("fixed_input_size") and not takes_any_size:
        sides = image_size if isinstance(image_size, list) else [image_size, image_size]
    return settings | {"input_size": [channels, *sides]}
