"""This module holds what all decoders of boxes share."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, with_rank
from preproc_gen.protocol import tensors
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.boxes import BoxPostprocessor
from preproc_gen.runtime.postprocessors.layout import Layout
from preproc_gen.runtime.postprocessors.table import Table
from preproc_gen.spec.network import Network

# The strides of the grids in a usual head, a P6 head, a P2 head and a tiny head.
STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
# A network takes these inputs only to scale its boxes to the source image.
SCALING_INPUTS = {tensors.SCALE_FACTOR, tensors.ORIG_TARGET_SIZES}
# A box that is given as fractions may reach somewhat past the canvas.
LARGEST_FRACTION = 2


class BoxDecoder(Decoder):
    """Decodes the outputs of a detector."""

    kind = "boxes"
    # The number of the first real class. Some families keep 0 for the background.
    first_class = 0

    def layout(self, roles: Roles) -> Layout:
        """Return the object that extracts candidate boxes from these outputs."""
        raise NotImplementedError

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the network also has maps, such as masks, that would be ignored."""
        for port in with_rank(evidence.outputs, 4):
            if port not in roles.values():
                return f"it would ignore the maps in '{port.name}'"
        return None

    def postprocessor(self, network: Network) -> BoxPostprocessor:
        """Return the postprocessor that selects the boxes and maps them to the source image."""
        input_names = {port.name for port in network.inputs}
        roles = self.roles(network.outputs) or {}
        layout = self.layout(roles)
        default_boxes_in: Literal["source", "canvas"] = "canvas"
        if input_names & SCALING_INPUTS:
            default_boxes_in = "source"
        return BoxPostprocessor(
            str(network.decoder),
            layout,
            network.score_threshold,
            network.iou_threshold,
            network.class_agnostic,
            network.max_detections,
            network.labels,
            boxes_in=network.boxes_in or default_boxes_in,
            # With boxes_in = canvas, the model was trained on fractions of the padded canvas.
            masked=tensors.PIXEL_MASK in input_names and network.boxes_in != "canvas",
            top_k_rows=_top_k_rows(layout, roles),
        )


def _top_k_rows(layout: Layout, roles: Roles) -> int | None:
    """Return the fixed number of rows into which a network writes its best boxes, if it has one."""
    if not isinstance(layout, Table) or layout.nms or not layout.batch_axis:
        return None
    score_port = roles.get(layout.role_of("score") or "")
    if "classes" in layout.words or score_port is None or len(score_port.shape) < 2:
        return None
    rows = score_port.shape[-1 if layout.transposed else 1]
    # A network with a single row is meant to return only its best object.
    return rows if rows > 1 else None


def problem_with_fractions(boxes: np.ndarray) -> str | None:
    """Return why these coordinates cannot be fractions of the canvas, or None if they can."""
    largest = np.abs(boxes).max(initial=0)
    if largest > LARGEST_FRACTION:
        return f"the boxes reach {largest:.4g}, but should be fractions from 0 to 1"
    return None


def fits_grid(
    candidate_count: int,
    canvas: tuple[int, int],
    anchors: Sequence[int] = (1,),
    stride_sets: Sequence[Sequence[int]] = STRIDE_SETS,
) -> bool:
    """Return whether a YOLO head can make this number of candidates. A dynamic length always fits.

    `anchors` lists the possible numbers of candidates for each cell of the head's grids.
    """
    if candidate_count == -1 or -1 in canvas:
        return True
    height, width = canvas
    for strides in stride_sets:
        cells = sum(math.ceil(height / stride) * math.ceil(width / stride) for stride in strides)
        if any(candidate_count == cells * anchor_count for anchor_count in anchors):
            return True
    return False
