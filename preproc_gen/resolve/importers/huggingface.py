"""A Hugging Face preprocessor_config.json, which leans on its class's defaults."""

import re
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from preproc_gen.protocol.errors import InputError, suggest
from preproc_gen.resolve.importers.record import PLAIN, Imported, Record
from preproc_gen.spec.files import read_json

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {
    "resample": 3,
    "size": {"shortest_edge": 224},
    "do_center_crop": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_DETR = {**_IMAGENET, "size": {"shortest_edge": 800, "longest_edge": 1333}, "do_pad": True}
_MOBILENET = {"size": {"shortest_edge": 256}, "do_center_crop": True}
_COMMON = {
    "do_resize": True,
    "size": {"height": 224, "width": 224},
    "resample": 2,
    "do_center_crop": False,
    "crop_size": {"height": 224, "width": 224},
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.5, 0.5, 0.5],
    "do_pad": False,
}
# Each class's departures from the common defaults, as of transformers 5.27.
_CLASSES: dict[str, dict[str, Any]] = {
    "beit": {"resample": 3},
    "bit": _CLIP,
    "clip": _CLIP,
    "convnext": {"resample": 3, "size": {"shortest_edge": 384}, "crop_pct": 0.875},
    "deit": {"resample": 3, "size": {"height": 256, "width": 256}, "do_center_crop": True},
    "detr": {**_DETR, "max_size": 1333},
    "dpt": {
        "resample": 3,
        "size": {"height": 384, "width": 384},
        "keep_aspect_ratio": False,
        "ensure_multiple_of": 1,
    },
    "mobilenetv1": _MOBILENET,
    "mobilenetv2": _MOBILENET,
    "rtdetr": {**_IMAGENET, "size": {"height": 640, "width": 640}, "do_normalize": False},
    "sam": {
        **_IMAGENET,
        "size": {"longest_edge": 1024},
        "do_pad": True,
        "pad_size": {"height": 1024, "width": 1024},
    },
    "segformer": {**_IMAGENET, "size": {"height": 512, "width": 512}},
    "siglip": {"resample": 3},
    "vit": {},
    "yolos": {**_DETR, "max_size": 1333},
}
_ONE_NUMBER_IS_SHORT_SIDE = (
    "bit",
    "clip",
    "convnext",
    "detr",
    "mobilenetv1",
    "mobilenetv2",
    "yolos",
)
_YOLOS_MULTIPLE = 16
_CLASS_KEYS = ("image_processor_type", "feature_extractor_type")
# These concern labels or bookkeeping, never the pixels.
_HARMLESS = (
    *_CLASS_KEYS,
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
_DECODERS = {
    "detr": ["detr"],
    "yolos": ["detr"],
    "rtdetr": ["rtdetr"],
    "clip": ["embedding"],
    "siglip": ["embedding"],
    "sam": [],
    "segformer": ["semantic"],
    "dpt": ["depth"],
}
_FILTERS = {0: "pillow_nearest", 1: "pillow_lanczos", 2: "pillow_bilinear", 3: "pillow_bicubic"}


def from_huggingface(content: dict[str, Any], path: Path) -> Imported:
    family, assumption = _family(content, path)
    defaults = _COMMON | _CLASSES[family]
    record = Record(path, content, defaults)
    record.allow_only([*defaults, *_HARMLESS, "data_format", "default_to_square"])
    if content.get("data_format") not in (None, "channels_first"):
        raise record.refuse("data_format", "remove it, and use --layout hwc")
    record.assumed += assumption
    values = PLAIN | {"tensor.mask": family == "detr"}
    if record.get("do_resize", bool):
        values |= _resize(record, family)
    if record.get("do_center_crop", bool):
        if values["resize.mode"] == "none" or family == "convnext":
            raise record.refuse("do_center_crop", "the image may be smaller than the crop")
        size = record.get("crop_size", PositiveInt | dict[str, PositiveInt])
        values |= _crop(*_height_and_width(record, "crop_size", size))
    rescales = record.get("do_rescale", bool)
    factor = record.get("rescale_factor", PositiveFloat) if rescales else 1
    values["tensor.divide_by"] = round(1 / factor, 9)
    if record.get("do_normalize", bool):
        values["tensor.mean"] = record.get("image_mean", float | list[float])
        values["tensor.std"] = record.get("image_std", float | list[float])
    if record.get("do_pad", bool) and family == "sam":
        size = _height_and_width(record, "pad_size", record.get("pad_size", dict[str, int]))
        if size != (values.get("resize.height"), values.get("resize.width")):
            raise record.refuse("pad_size", "it must equal the longest edge")
        values |= {"pad.sides": "one-sided", "pad.fill": 0, "pad.after_normalize": True}
    return record.result(values, _DECODERS.get(family, ["classifier"]))


def _family(content: dict[str, Any], path: Path) -> tuple[str, list[str]]:
    named = next((str(content[key]) for key in _CLASS_KEYS if content.get(key)), None)
    assumption = []
    if named is None:
        # transformers, too, falls back on the model's own config.
        sibling = path.with_name("config.json")
        named = read_json(sibling).get("model_type") if sibling.is_file() else None
        reason = "by the config.json beside it" if named else "since the file names no class"
        if named is None and not ({"size", "image_mean"} & content.keys()):
            raise InputError(
                f"{path} is not a preprocessor_config.json, a timm config.json or an "
                "Ultralytics ONNX file. Pass one of those to --from."
            )
        named = {"resnet": "convnext", "dinov2": "bit", "depth_anything": "dpt"}.get(
            str(named), named or "vit"
        )
        assumption = [f"the {named} processor, {reason}"]
    family = re.sub(r"(imageprocessor(fast|pil)?|featureextractor)$|_", "", str(named).lower())
    if family not in _CLASSES:
        raise InputError(
            f"{path}: the defaults of the processor '{named}' are not known here, so write a "
            f"spec by hand. Known processors: {', '.join(_CLASSES)}."
        )
    return family, assumption


def _size(record: Record, family: str) -> dict[str, int]:
    size = record.get("size", PositiveInt | dict[str, PositiveInt | None])
    if isinstance(size, dict):
        size = {key: length for key, length in size.items() if length}
    elif not record.get_or("default_to_square", bool, family not in _ONE_NUMBER_IS_SHORT_SIDE):
        record.assumed.append("one number for size is the short side")
        size = {"shortest_edge": size}
        if family in ("detr", "yolos"):
            size["longest_edge"] = record.get("max_size", PositiveInt)
    else:
        record.assumed.append("one number for size is a stretch to a square")
        size = {"height": size, "width": size}
    return size


def _resize(record: Record, family: str) -> dict[str, Any]:
    resample = record.get("resample", int)
    if resample not in _FILTERS:
        raise record.refuse(
            "resample", "only 0 to 3 (nearest, Lanczos, bilinear, bicubic) are supported"
        )
    values: dict[str, Any] = {"resize.filter": _FILTERS[resample]}
    size = _size(record, family)
    if family == "convnext" and size.keys() == {"shortest_edge"}:
        side = size["shortest_edge"]
        if side >= 384:
            return values | _mode("stretch", side, side)
        covered = int(side / record.get("crop_pct", PositiveFloat))
        return values | _mode("not_smaller", covered, covered) | _crop(side, side)
    if family == "sam" and size.keys() == {"longest_edge"}:
        side = size["longest_edge"]
        return values | _mode("not_larger", side, side) | {"resize.rounding": "half_up"}
    if size.keys() - {"longest_edge"} == {"shortest_edge"}:
        side, cap = size["shortest_edge"], size.get("longest_edge")
        if family == "yolos" and not cap:
            raise record.refuse("size", "YOLOS needs a longest_edge too")
        multiple = _YOLOS_MULTIPLE if family == "yolos" else None
        cover = _mode("not_smaller", side, side)
        return values | cover | {"resize.max_size": cap, "resize.multiple": multiple}
    if family == "dpt":
        return values | _dpt(record, *_height_and_width(record, "size", size))
    return values | _mode("stretch", *_height_and_width(record, "size", size))


def _dpt(record: Record, height: int, width: int) -> dict[str, Any]:
    multiple = record.get("ensure_multiple_of", PositiveInt)
    if record.get("keep_aspect_ratio", bool):
        rule = {"resize.multiple": multiple, "resize.rounding": "half_even"}
        return _mode("least_change", height, width) | rule
    return _mode("stretch", round(height / multiple) * multiple, round(width / multiple) * multiple)


def _height_and_width(record: Record, key: str, size: int | dict[str, int]) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    if size.keys() != {"height", "width"}:
        valid = ["height", "width", "shortest_edge", "longest_edge"]
        hint = suggest(next((name for name in size if name not in valid), ""), valid)
        raise record.refuse(key, f"this form is not supported. {hint.rstrip('.')}")
    return size["height"], size["width"]


def _mode(mode: str, height: int, width: int) -> dict[str, Any]:
    return {"resize.mode": mode, "resize.height": height, "resize.width": width}


def _crop(height: int, width: int) -> dict[str, Any]:
    return {"crop.height": height, "crop.width": width, "crop.rounding": "floor"}
