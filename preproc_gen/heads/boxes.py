"""Boxes in the source image's pixels, each with a score and a class."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from model_repo_templates.postprocess.decoding.decoder import Decoder, Evidence, Tensors
from preproc_gen import tensors
from preproc_gen.client import Client, Detections
from preproc_gen.client.contract import Option
from preproc_gen.heads.head import Agreement, Head, ranked_json
from preproc_gen.network import NetworkFile
from preproc_gen.spec.model import Network, Spec
from preproc_gen.spec.signatures import second_inputs
from preproc_gen.tensors import Signature

if TYPE_CHECKING:
    from PIL.Image import Image

_THRESHOLDS = (tensors.SCORE_THRESHOLD, tensors.IOU_THRESHOLD)
# A network takes these only to scale its boxes to the source image.
_SCALING_INPUTS = {tensors.SCALE_FACTOR, tensors.ORIG_TARGET_SIZES}
# When scores move a little, suppression may keep a box's near twin instead.
_SAME_BOX_IOU = 0.9
_TWIN_IOU = 0.5


class Boxes(Head):
    name = "boxes"
    locates = True
    keys = (*_THRESHOLDS, "class_agnostic", "max_detections", "labels")

    def is_possible(self, evidence: Evidence) -> bool:
        # Prototype masks mark a segmenter, whose extra columns would pass for classes.
        return all(len(port.shape) != 4 for port in evidence.outputs)

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, Any], list[str]]:
        roles = decoder.roles(network.outputs) or {}
        boxes = roles.get("boxes") or roles["predictions"]
        given = {port.name for port in second_inputs(network)}
        changes, notes = {}, []
        if network.boxes_in is None and (scaling := given & _SCALING_INPUTS):
            if scaling & file.inputs_behind.get(boxes.name, scaling):
                notes.append(f"The model scales its boxes itself, by '{min(scaling)}'.")
            else:
                changes["boxes_in"] = "canvas"
        if "logits" in roles and spec.pads and tensors.PIXEL_MASK not in given:
            notes.append(
                f"Warning: {file.path.name} has no 'pixel_mask' input, so it takes the padding for "
                "part of the image. Its boxes are mapped back accordingly, but it may find less: "
                "export it with the mask, or use --stretch."
            )
        return changes, notes

    def ignored_keys(self, decoder: Decoder) -> Collection[str]:
        return (tensors.IOU_THRESHOLD, "class_agnostic") if decoder.model_selects else ()

    def inputs(self) -> list[Signature]:
        return [Signature(name, "float32", (1,), optional=True) for name in _THRESHOLDS]

    def outputs(self) -> list[Signature]:
        return [
            Signature(tensors.BOXES, "float32", (-1, 4)),
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CLASSES, "int32", (-1,)),
            Signature(tensors.COUNT, "int32", (1,)),
            Signature(tensors.LABELS, "object", (-1,)),
        ]

    def settings(self, network: Network) -> dict[str, Any]:
        given = {port.name for port in second_inputs(network)}
        return super().settings(network) | {
            "boxes_in": network.boxes_in or ("source" if given & _SCALING_INPUTS else "canvas"),
            "masked": tensors.PIXEL_MASK in given,
        }

    def options(self, network: Network, decoder: Decoder) -> dict[str, Option]:
        honoured = [name for name in _THRESHOLDS if name not in self.ignored_keys(decoder)]
        return {name: Option.threshold(getattr(network, name)) for name in honoured}

    def lenient_request(self, network: Network, leeway: float) -> dict[str, float]:
        threshold = network.score_threshold
        return {tensors.SCORE_THRESHOLD: max(threshold - leeway, threshold / 2)}

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        # A box near the threshold may come and go.
        confident = min(floor + 2 * leeway, max(0.9, floor + leeway))
        forward = _best_overlaps(expected, actual, confident, leeway)
        backward = _best_overlaps(actual, expected, confident, leeway)
        # Twins are rare, so most boxes must be the very same.
        few_twins = np.sum(forward < _SAME_BOX_IOU) <= 1 + len(forward) // 4
        needed = _TWIN_IOU if few_twins else _SAME_BOX_IOU
        missing = np.sum(forward < needed) + np.sum(backward < _TWIN_IOU)
        return Agreement(int(np.sum(forward >= needed)), int(missing))

    def results(
        self, client: Client, files: Sequence[Path], options: Mapping[str, Any]
    ) -> Iterator:
        return client.iter_detect(files, **options)

    def as_json(self, result: Detections) -> dict[str, Any]:
        size = {"width": result.geometry.source_width, "height": result.geometry.source_height}
        return size | {"boxes": result.boxes.astype(float).round(2).tolist()} | ranked_json(result)

    def as_text(self, result: Detections) -> list[str]:
        return [f"{label} x{count}" for label, count in Counter(result.labels).items()]

    def above(self, result: Detections, threshold: float) -> Detections:
        count = int(np.sum(result.scores > np.float32(threshold)))
        columns = ("boxes", "scores", "classes", "labels")
        return replace(result, **{name: getattr(result, name)[:count] for name in columns})

    def draw(self, rgb: np.ndarray, result: Detections, font: Path) -> "Image":
        from preproc_gen.output.boxes import draw_detections

        return draw_detections(rgb, result, font)


def _rows(answer: Tensors) -> list[np.ndarray]:
    count = answer[tensors.COUNT][0]
    return [answer[name][:count] for name in (tensors.BOXES, tensors.SCORES, tensors.CLASSES)]


def _best_overlaps(first: Tensors, second: Tensors, confident: float, leeway: float) -> np.ndarray:
    """For each confident box, its best IoU with a box of the same class and a similar score."""
    boxes, scores, classes = (column[:, None] for column in _rows(first))
    others, other_scores, other_classes = _rows(second)

    def area(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        # Sides count from 1, so that a box clipped to a line still matches itself.
        return (ends - starts + 1).clip(0).prod(axis=-1)

    boxes, others = (np.sort(each.reshape(*each.shape[:-1], 2, 2), -2) for each in (boxes, others))
    start, end, other_start, other_end = (
        boxes[..., 0, :],
        boxes[..., 1, :],
        others[:, 0],
        others[:, 1],
    )
    shared = area(np.maximum(start, other_start), np.minimum(end, other_end))
    overlaps = shared / (area(start, end) + area(other_start, other_end) - shared)
    alike = (classes == other_classes) & (np.abs(scores - other_scores) <= leeway)
    return (overlaps * alike).max(axis=1, initial=0)[scores[:, 0] >= confident]
