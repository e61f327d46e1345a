"""This module reads a checkpoint's config.json to learn what the model predicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.network import NO_DECODER


@dataclass(frozen=True)
class Task:
    """Says how a checkpoint is loaded, and how its outputs are read."""

    # The name of a class in transformers, or None for a timm model.
    architecture: str | None
    # The names of the outputs to export.
    outputs: tuple[str, ...]
    decoder: str
    # Whether the model ignores padding when it is given a `pixel_mask`.
    takes_mask: bool = False
    # Whether it has an image encoder and a text encoder, as CLIP does.
    has_text_encoder: bool = False


# The outputs and the decoder, by the ending of the architecture's name.
_HEADS = {
    "ForImageClassification": (("logits",), "classifier"),
    "ForImageClassificationWithTeacher": (("logits",), "classifier"),
    "ForSemanticSegmentation": (("logits",), "semantic"),
    "ForDepthEstimation": (("predicted_depth",), "depth"),
    "Model": (("image_embeds",), "embedding"),
    "VisionModelWithProjection": (("image_embeds",), "embedding"),
}
# These detectors have the same outputs. The `detr` decoder applies a softmax to the logits, and
# the `rtdetr` decoder a sigmoid. The second value is whether the model uses a pixel mask.
_DETECTORS = {
    "DetrForObjectDetection": ("detr", True),
    "TableTransformerForObjectDetection": ("detr", True),
    "YolosForObjectDetection": ("detr", False),
    "ConditionalDetrForObjectDetection": ("rtdetr", True),
    "DeformableDetrForObjectDetection": ("rtdetr", True),
    "RTDetrForObjectDetection": ("rtdetr", False),
    "RTDetrV2ForObjectDetection": ("rtdetr", False),
    "DFineForObjectDetection": ("rtdetr", False),
}
# These models are refused, because their output is not yet the depth map. Their processors invert
# it, or cut a border off it.
_UNFINISHED_DEPTH = ("DepthProForDepthEstimation", "ZoeDepthForDepthEstimation")


def is_timm_config(config: Mapping[str, Any]) -> bool:
    """Return whether a config.json has timm's settings, in its present or its older layout."""
    return "pretrained_cfg" in config or "input_size" in config


def is_regression(config: Mapping[str, Any]) -> bool:
    """Return whether a model with a classifier's head was trained to predict quantities."""
    return config.get("problem_type") == "regression"


def is_multi_label(config: Mapping[str, Any]) -> bool:
    """Return whether a classifier was trained with a sigmoid for each class."""
    return config.get("problem_type") == "multi_label_classification"


def task_of(config: Mapping[str, Any], name: str) -> Task:
    """Return the task of a checkpoint, or raise InputError if it is not one that can be served."""
    architectures = config.get("architectures")
    if not architectures and is_timm_config(config):
        if config.get("num_classes") == 0:
            return Task(None, ("embedding",), "embedding")
        return Task(None, ("logits",), NO_DECODER if is_regression(config) else "classifier")
    if "auto_map" in config:
        raise InputError(
            f"{name} needs its own Python code, which preproc-gen never runs. Export the model to "
            f"ONNX yourself, then use --model FILE.onnx --from {name}."
        )
    if not isinstance(architectures, list) or not architectures:
        raise InputError(
            f"The config.json of {name} should list the model's class under 'architectures', but "
            "does not. Save the model with transformers' save_pretrained or timm's save_for_hf."
        )
    architecture = str(architectures[0])
    if architecture in _DETECTORS:
        decoder, takes_mask = _DETECTORS[architecture]
        return Task(architecture, ("logits", "pred_boxes"), decoder, takes_mask)
    for ending, (outputs, decoder) in _HEADS.items():
        if not architecture.endswith(ending) or architecture in _UNFINISHED_DEPTH:
            continue
        if decoder == "classifier" and is_regression(config):
            return Task(architecture, outputs, NO_DECODER)
        has_both_encoders = "text_config" in config and "vision_config" in config
        return Task(
            architecture, outputs, decoder, has_text_encoder=ending == "Model" and has_both_encoders
        )
    raise InputError(
        f"{name} is a {architecture}, whose outputs no decoder reads. Supported checkpoints are "
        "image classifiers, DETR-like detectors, image encoders, CLIP-like models, semantic "
        "segmenters and most depth models. For another model, export it to ONNX yourself, then "
        f"use --model FILE.onnx --from {name}."
    )
