"""This module declares the result of a detector.

The result is boxes in the source image's pixels. Each has a score, a class, and perhaps a mask,
keypoints or the corners of a rotated box.
"""

from collections.abc import Collection

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.boxes import SCALING_INPUTS
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import ResultKind, postprocessor_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Option
from preproc_gen.protocol.errors import InputError, Reasoning, WarningNote
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.postprocessors.boxes import BoxPostprocessor
from preproc_gen.runtime.postprocessors.layout import Layout
from preproc_gen.spec.files import coco_categories
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

_THRESHOLDS = (tensors.SCORE_THRESHOLD, tensors.IOU_THRESHOLD)
_ULTRALYTICS_IOU_THRESHOLD = 0.7
_MAX_DETECTIONS_OVER_TILES = 10_000


def layout_of(network: Network) -> Layout:
    """Return how a detector lays out its boxes."""
    return _box_postprocessor(network).layout


class Boxes(ResultKind):
    """Describes the settings and the tensors of detections."""

    name = "boxes"
    has_boxes = has_class_names = works_on_regions = True
    keys = (
        *_THRESHOLDS,
        "class_agnostic",
        "max_detections",
        "labels",
        "table",
        "keypoints",
        "batch_axis",
    )

    def derive_settings(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        """Return the defaults that follow from the file and the spec, and notes for the user."""
        changes: dict[str, object] = {}
        explicit_keys = network.model_fields_set
        sets_iou = tensors.IOU_THRESHOLD in explicit_keys
        if file.ultralytics and not sets_iou and not decoder.selects_own_boxes:
            changes[tensors.IOU_THRESHOLD] = _ULTRALYTICS_IOU_THRESHOLD
        if spec.tiles and "max_detections" not in explicit_keys:
            changes["max_detections"] = _MAX_DETECTIONS_OVER_TILES

        notes = [
            *_first_class_notes(network, decoder, file),
            *_limit_notes(spec, network, file),
            *_padding_notes(spec, network, decoder, file),
        ]
        scaling_inputs = {port.name for port in network.second_inputs} & SCALING_INPUTS
        if network.boxes_in is None and scaling_inputs:
            # Some exports take the source's size, but never apply it to their boxes.
            roles = decoder.roles(network.outputs) or {}
            boxes = roles.get("boxes") or next(iter(roles.values()))
            # A plan has no graph to examine, so it is assumed to apply these inputs.
            inputs_of_boxes = file.inputs_by_output.get(boxes.name, scaling_inputs)
            if scaling_inputs & inputs_of_boxes:
                note = f"The model scales its boxes itself, by '{min(scaling_inputs)}'."
                notes.append(Reasoning(note))
            else:
                changes["boxes_in"] = "canvas"
        return changes, notes

    def ignored_keys(self, decoder: Decoder) -> Collection[str]:
        """Return the keys of NMS if the network selects its own boxes."""
        return (tensors.IOU_THRESHOLD, "class_agnostic") if decoder.selects_own_boxes else ()

    def inputs(self) -> list[Signature]:
        """Return the thresholds, which a request may override."""
        return [Signature(name, "float32", (1,), optional=True) for name in _THRESHOLDS]

    def outputs(self, network: Network) -> list[Signature]:
        """Return the tensors of one image's detections."""
        outputs = [
            Signature(tensors.BOXES, "float32", (-1, 4)),
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CLASSES, "int32", (-1,)),
            Signature(tensors.COUNT, "int32", (1,)),
            Signature(tensors.LABELS, "object", (-1,)),
            Signature(tensors.TRUNCATED, "bool", (1,)),
        ]
        layout = layout_of(network)
        if layout.extra == "masks":
            outputs += [
                Signature(tensors.MASK_LOGITS, "int16", (-1,)),
                Signature(tensors.MASK_WINDOWS, "int32", (-1, 4)),
                Signature(tensors.MASK_GRID, "int32", (2,)),
            ]
        elif layout.extra == "keypoints":
            outputs.append(Signature(tensors.KEYPOINTS, "float32", (-1, layout.point_count, 3)))
        elif layout.extra == "corners":
            outputs.append(Signature(tensors.CORNERS, "float32", (-1, 4, 2)))
        return outputs

    def options(self, network: Network, decoder: Decoder) -> dict[str, Option]:
        """Return the thresholds that have an effect with this decoder, with their defaults."""
        names = [name for name in _THRESHOLDS if name not in self.ignored_keys(decoder)]
        return {name: Option.threshold(getattr(network, name)) for name in names}


def _box_postprocessor(network: Network) -> BoxPostprocessor:
    postprocessor = postprocessor_of(network)
    assert isinstance(postprocessor, BoxPostprocessor)
    return postprocessor


def _first_class_notes(network: Network, decoder: Decoder, file: NetworkFile) -> list[str]:
    """Say how the labels are applied to a model whose classes start at 1. Raises InputError."""
    if not getattr(decoder, "first_class", 0) or not network.labels:
        return []
    if list(network.labels) == list(coco_categories()):
        raise InputError(
            f"{file.path.name} numbers its classes from 1, so --labels coco would name them "
            "wrongly. Use --labels coco91."
        )
    first_name = network.labels[1] if len(network.labels) > 1 else "1"
    return [f"The model's classes start at 1, which is named '{first_name}'."]


def _limit_notes(spec: Spec, network: Network, file: NetworkFile) -> list[str]:
    """Warn if `max_detections` was raised above what the network itself can return."""
    rows = _box_postprocessor(network).top_k_rows
    default = Network.model_fields["max_detections"].default
    if spec.tiles or not rows or network.max_detections <= max(rows, default):
        return []
    return [
        WarningNote(
            f"model.max_detections is {network.max_detections}, but {file.path.name} returns at "
            f"most {rows} boxes for an image. Export it with a higher limit, or use --tile."
        )
    ]


def _padding_notes(spec: Spec, network: Network, decoder: Decoder, file: NetworkFile) -> list[str]:
    """Warn if a transformer that was trained with a mask of the padding receives none."""
    is_transformer = network.decoder in ("detr", "rtdetr")
    has_logits = "logits" in (decoder.roles(network.outputs) or {})
    has_mask = any(port.name == tensors.PIXEL_MASK for port in network.second_inputs)
    was_trained_on_padding = network.boxes_in == "canvas"
    needs_mask = is_transformer and has_logits and spec.pads and not was_trained_on_padding
    if has_mask or not needs_mask:
        return []
    return [
        WarningNote(
            f"{file.path.name} has no 'pixel_mask' input, so it takes the padding for part of "
            "the image. Its boxes are mapped back accordingly, but it may find fewer objects. "
            "Export it with the mask, or use --stretch."
        )
    ]
