"""What a hub model does, by its config.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from preproc_gen.protocol.errors import InputError


@dataclass(frozen=True)
class Task:
    # One of transformers' own classes, or None for a timm model.
    architecture: str | None
    outputs: tuple[str, ...]
    decoder: str


# By the end of the architecture's name.
_HEADS = {
    "ForImageClassification": (("logits",), "classifier"),
    "ForImageClassificationWithTeacher": (("logits",), "classifier"),
    "ForSemanticSegmentation": (("logits",), "semantic"),
    "ForDepthEstimation": (("predicted_depth",), "depth"),
    "Model": (("image_embeds",), "embedding"),
    "VisionModelWithProjection": (("image_embeds",), "embedding"),
}
# Their outputs have the same names, and a softmax or a sigmoid by the family.
_DETECTORS = {"Detr": "detr", "Yolos": "detr", "TableTransformer": "detr"} | dict.fromkeys(
    ["RTDetr", "RTDetrV2", "DFine", "DeformableDetr", "ConditionalDetr"], "rtdetr"
)


def task_of(config: Mapping[str, Any], name: str) -> Task:
    if "pretrained_cfg" in config:
        is_classifier = config.get("num_classes", 1) > 0
        return (
            Task(None, ("logits",), "classifier")
            if is_classifier
            else Task(None, ("embedding",), "embedding")
        )
    if "auto_map" in config:
        raise InputError(
            f"{name} needs code of its own, which is never run here. Export it to ONNX yourself, "
            f"and give that file with --from {name}."
        )
    architecture = str((config.get("architectures") or ["model that names no architecture"])[0])
    if decoder := _DETECTORS.get(architecture.removesuffix("ForObjectDetection")):
        return Task(architecture, ("logits", "pred_boxes"), decoder)
    for ending, (outputs, decoder) in _HEADS.items():
        if architecture.endswith(ending):
            return Task(architecture, outputs, decoder)
    raise InputError(
        f"{name} is a {architecture}, for which there is no decoder. hf: takes image classifiers, "
        "DETR-like detectors, embedders, semantic segmenters and depth models."
    )
