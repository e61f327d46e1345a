"""Boxes in the source image's pixels, each with a score, a class and perhaps a mask or points."""

from collections.abc import Collection

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.boxes import SCALING_INPUTS
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import ResultKind, postprocessor_of
from preproc_gen.protocol import tensors
from preproc_gen.protocol.contract import Option
from preproc_gen.protocol.errors import InputError, WarningNote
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
    postprocessor = postprocessor_of(network)
    assert isinstance(postprocessor, BoxPostprocessor)
    return postprocessor.layout


class Boxes(ResultKind):
    name = "boxes"
    locates = names_classes = in_regions = True
    keys = (
        *_THRESHOLDS,
        "class_agnostic",
        "max_detections",
        "labels",
        "table",
        "keypoints",
        "batch_axis",
    )

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        roles = decoder.roles(network.outputs) or {}
        boxes = roles.get("boxes") or next(iter(roles.values()))
        given = {port.name for port in network.second_inputs}
        changes: dict[str, object] = {}
        notes = []
        unset = tensors.IOU_THRESHOLD not in network.model_fields_set
        if file.ultralytics and unset and not decoder.model_selects:
            changes[tensors.IOU_THRESHOLD] = _ULTRALYTICS_IOU_THRESHOLD
        if spec.tiles and "max_detections" not in network.model_fields_set:
            changes["max_detections"] = _MAX_DETECTIONS_OVER_TILES
        if getattr(decoder, "first_class", 0) and network.labels:
            if list(network.labels) == list(coco_categories()):
                raise InputError(
                    f"{file.path.name} numbers its classes from 1, so --labels coco would name "
                    "them wrongly. Use --labels coco91."
                )
            notes.append(
                f"Its classes start at 1, which is named '{''.join(network.labels[1:2])}'."
            )
        if network.boxes_in is None and (scaling := given & SCALING_INPUTS):
            if scaling & file.inputs_behind.get(boxes.name, scaling):
                notes.append(f"The model scales its boxes itself, by '{min(scaling)}'.")
            else:
                changes["boxes_in"] = "canvas"
        if (
            network.decoder in ("detr", "rtdetr")
            and "logits" in roles
            and spec.pads
            and tensors.PIXEL_MASK not in given
        ):
            notes.append(
                WarningNote(
                    f"{file.path.name} has no 'pixel_mask' input, so it takes the padding for "
                    "part of the image. Its boxes are mapped back accordingly, but it may find "
                    "less: export it with the mask, or use --stretch."
                )
            )
        return changes, notes

    def ignored_keys(self, decoder: Decoder) -> Collection[str]:
        return (tensors.IOU_THRESHOLD, "class_agnostic") if decoder.model_selects else ()

    def inputs(self) -> list[Signature]:
        return [Signature(name, "float32", (1,), optional=True) for name in _THRESHOLDS]

    def outputs(self, network: Network) -> list[Signature]:
        layout = layout_of(network)
        extras = {
            "masks": [
                Signature(tensors.MASK_LOGITS, "int16", (-1,)),
                Signature(tensors.MASK_WINDOWS, "int32", (-1, 4)),
                Signature(tensors.MASK_GRID, "int32", (2,)),
            ],
            "keypoints": [Signature(tensors.KEYPOINTS, "float32", (-1, layout.point_count, 3))],
            "corners": [Signature(tensors.CORNERS, "float32", (-1, 4, 2))],
        }
        return [
            Signature(tensors.BOXES, "float32", (-1, 4)),
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CLASSES, "int32", (-1,)),
            Signature(tensors.COUNT, "int32", (1,)),
            Signature(tensors.LABELS, "object", (-1,)),
            Signature(tensors.TRUNCATED, "bool", (1,)),
            *extras.get(layout.extra or "", ()),
        ]

    def options(self, network: Network, decoder: Decoder) -> dict[str, Option]:
        honoured = [name for name in _THRESHOLDS if name not in self.ignored_keys(decoder)]
        return {name: Option.threshold(getattr(network, name)) for name in honoured}
