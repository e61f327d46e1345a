"""This module lists the transformers image processors that can be read without running them.

A processor's config may leave out any setting, which then comes from its class. The defaults here
are those of transformers 5.27, and tests/upstream compares each class with the real one.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# These are Pillow's numbers for its filters.
_BILINEAR, _BICUBIC = 2, 3

_COMMON_DEFAULTS = {
    "do_resize": True,
    "size": {"height": 224, "width": 224},
    "default_to_square": True,
    "resample": _BILINEAR,
    "do_center_crop": False,
    "crop_size": {"height": 224, "width": 224},
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.5, 0.5, 0.5],
    "do_pad": False,
}


@dataclass(frozen=True)
class ProcessorClass:
    """Describes one image processor class."""

    # The class's name in lower case, without "ImageProcessor".
    name: str
    # The settings that differ from the common defaults, or that only this class has.
    class_defaults: Mapping[str, Any]
    # The decoders of the models that usually come with this processor.
    decoders: tuple[str, ...] = ("classifier",)
    # Whether `do_center_crop` is a plain crop after the resize.
    can_crop: bool = True

    @property
    def defaults(self) -> dict[str, Any]:
        """Return every setting of the class with its default, or with None if it has none."""
        return _COMMON_DEFAULTS | dict(self.class_defaults)

    @property
    def is_detector(self) -> bool:
        """Return whether the class prepares images for a DETR-like detector."""
        return self.decoders in (("detr",), ("rtdetr",))


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


def _short_side(side: int) -> dict[str, Any]:
    return {"size": {"shortest_edge": side}, "default_to_square": False}


_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {
    **_short_side(224),
    "resample": _BICUBIC,
    "do_center_crop": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CONVNEXT = {**_short_side(384), "resample": _BICUBIC, "crop_pct": 0.875}
_DEIT = {"size": _square(256), "resample": _BICUBIC, "do_center_crop": True}
_DETR = {
    **_IMAGENET,
    "size": {"shortest_edge": 800, "longest_edge": 1333},
    "default_to_square": False,
    "max_size": 1333,
    "do_pad": True,
    "pad_size": None,
}
_DPT = {
    "size": _square(384),
    "resample": _BICUBIC,
    "keep_aspect_ratio": False,
    "ensure_multiple_of": 1,
}
_EFFICIENTNET = {
    "size": _square(346),
    "crop_size": _square(289),
    "resample": _BICUBIC,
    "rescale_offset": False,
    "include_top": True,
}
_MOBILENET = {**_short_side(256), "do_center_crop": True}
_MOBILEVIT = {
    **_short_side(224),
    "resample": _BICUBIC,
    "do_center_crop": True,
    "crop_size": _square(256),
    "do_flip_channel_order": True,
    # Apple's checkpoints have this older spelling, which transformers ignores.
    "do_flip_channels": None,
}
_RT_DETR = {
    **_IMAGENET,
    "size": _square(640),
    "default_to_square": False,
    "do_normalize": False,
    "pad_size": None,
}
_SEGFORMER = {**_IMAGENET, "size": _square(512)}
_SAM = {**_IMAGENET, "size": {"longest_edge": 1024}, "do_pad": True, "pad_size": _square(1024)}

PROCESSOR_CLASSES = {
    processor.name: processor
    for processor in (
        ProcessorClass("beit", {"resample": _BICUBIC}),
        ProcessorClass("bit", _CLIP),
        ProcessorClass("clip", _CLIP, ("embedding",)),
        ProcessorClass("conditionaldetr", _DETR, ("rtdetr",), can_crop=False),
        ProcessorClass("convnext", _CONVNEXT, can_crop=False),
        ProcessorClass("deformabledetr", _DETR, ("rtdetr",), can_crop=False),
        ProcessorClass("deit", _DEIT),
        ProcessorClass("detr", _DETR, ("detr",), can_crop=False),
        ProcessorClass("dpt", _DPT, ("depth",), can_crop=False),
        ProcessorClass("efficientnet", _EFFICIENTNET),
        ProcessorClass("mobilenetv1", _MOBILENET),
        ProcessorClass("mobilenetv2", _MOBILENET),
        ProcessorClass("mobilevit", _MOBILEVIT),
        ProcessorClass("rtdetr", _RT_DETR, ("rtdetr",), can_crop=False),
        ProcessorClass("sam", _SAM, (), can_crop=False),
        ProcessorClass("segformer", _SEGFORMER, ("semantic",), can_crop=False),
        ProcessorClass("siglip", {"resample": _BICUBIC}, ("embedding",)),
        ProcessorClass("vit", {}),
        ProcessorClass("yolos", _DETR, ("detr",), can_crop=False),
    )
}
# These model types use the processor of another model.
_PROCESSOR_BY_MODEL_TYPE = {
    "convnextv2": "convnext",
    "depthanything": "dpt",
    "dinov2": "bit",
    "mobilevitv2": "mobilevit",
    "regnet": "convnext",
    "resnet": "convnext",
    "swin": "vit",
    "swinv2": "vit",
    "tabletransformer": "detr",
    "vitmae": "vit",
}


def find_processor_class(name: str) -> ProcessorClass | None:
    """Return the class for a name such as ViTImageProcessor, or a model type such as resnet."""
    key = re.sub(r"(imageprocessor(fast|pil)?|featureextractor)$|[_-]", "", name.lower())
    return PROCESSOR_CLASSES.get(_PROCESSOR_BY_MODEL_TYPE.get(key, key))
