"""A timm config.json."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from preproc_gen.protocol.errors import InputError
from preproc_gen.resolve.importers.record import PLAIN, Imported, Record

_DEFAULTS = {
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}
# These describe the network or its origin, never the default evaluation transform.
_HARMLESS = """architecture architectures classifier custom_load description file first_conv
    fixed_input_size global_pool hf_hub_filename hf_hub_id label_descriptions label_names
    label_offset license min_input_size notes num_classes num_features origin_url paper_ids
    paper_name pool_size source tag test_crop_pct test_input_size url"""


def from_timm(content: dict[str, Any], path: Path) -> Imported:
    settings = content.get("pretrained_cfg", content)
    if not isinstance(settings, dict):
        raise InputError(f"{path}: pretrained_cfg must be a JSON object.")
    record = Record(path, settings, _DEFAULTS)
    record.allow_only(["input_size", *_DEFAULTS, *_HARMLESS.split()])
    channels, height, width = record.get("input_size", tuple[int, PositiveInt, PositiveInt])
    if channels != 3:
        raise record.refuse("input_size", "only three channels are supported")
    interpolation = record.get("interpolation", str).lower()
    if interpolation not in ("bilinear", "bicubic", "lanczos", "nearest"):
        raise record.refuse(
            "interpolation", "only bilinear, bicubic, lanczos and nearest are supported"
        )
    crop_mode = record.get("crop_mode", str).lower()
    if crop_mode not in ("center", "squash") or (crop_mode == "center" and height != width):
        raise record.refuse("crop_mode", "only squash, or center on a square, is supported")
    share = record.get("crop_pct", Annotated[float, Field(gt=0, le=1)])
    if "test_input_size" in settings:
        record.assumed.append("the training size, as timm does, not test_input_size")
    return record.result(
        PLAIN
        | {
            "resize.mode": "not_smaller" if crop_mode == "center" else "stretch",
            "resize.height": math.floor(height / share),
            "resize.width": math.floor(width / share),
            "resize.filter": f"pillow_{interpolation}",
            "crop.height": height,
            "crop.width": width,
            "crop.rounding": "half_even",
            "tensor.mean": record.get("mean", list[float]),
            "tensor.std": record.get("std", list[float]),
        },
        ["classifier"],
    )
