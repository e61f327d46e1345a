"""What the decoders of boxes share."""

import math
from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, with_rank
from preproc_gen.protocol import tensors
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.boxes import BoxPostprocessor
from preproc_gen.runtime.postprocessors.layout import Layout
from preproc_gen.spec.network import Network, Port

STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
# A network takes these only to scale its boxes to the source image.
SCALING_INPUTS = {tensors.SCALE_FACTOR, tensors.ORIG_TARGET_SIZES}


class BoxDecoder(Decoder):
    kind = "boxes"
    # The number of its first real class.
    first_class = 0

    def layout(self, roles: Roles) -> Layout:
        raise NotImplementedError

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        unread = [port for port in with_rank(evidence.outputs, 4) if port not in roles.values()]
        return f"it would leave out the maps in '{unread[0].name}'" if unread else None

    def postprocessor(self, network: Network) -> BoxPostprocessor:
        given = {port.name for port in network.inputs}
        return BoxPostprocessor(
            str(network.decoder),
            self.layout(self.roles(network.outputs) or {}),
            network.score_threshold,
            network.iou_threshold,
            network.class_agnostic,
            network.max_detections,
            network.labels,
            boxes_in=network.boxes_in or ("source" if given & SCALING_INPUTS else "canvas"),
            masked=tensors.PIXEL_MASK in given,
        )


def only_table(outputs: Sequence[Port]) -> Port | None:
    tables = with_rank(outputs, 3)
    return tables[0] if len(tables) == 1 else None


def box_output(outputs: Sequence[Port]) -> Port | None:
    boxes = [port for port in with_rank(outputs, 3) if port.shape[2] == 4 or "box" in port.name]
    boxes = [port for port in boxes if port.name == "pred_boxes"] or boxes
    boxes = [port for port in boxes if port.name != "logits"]
    return boxes[0] if len(boxes) == 1 else None


def query_roles(outputs: Sequence[Port]) -> Roles | None:
    """A transformer's logits and boxes."""
    boxes, tables = box_output(outputs), with_rank(outputs, 3)
    logits = [port for port in tables if port.name == "logits"]
    logits = logits or [port for port in tables if port != boxes]
    return {"logits": logits[0], "boxes": boxes} if boxes and len(logits) == 1 else None


def beyond_fractions(boxes: np.ndarray) -> str | None:
    largest = np.abs(boxes).max(initial=0)
    return f"its boxes reach {largest:.4g}, so they are not fractions" if largest > 2 else None


def fits_grid(
    candidates: int,
    values: int,
    canvas: tuple[int, int],
    stride_sets: Sequence[Sequence[int]] = STRIDE_SETS,
    anchors: Sequence[int] = (1,),
) -> bool:
    """Whether a head with one of these sets of strides makes that many candidates."""
    if candidates == -1 or -1 in canvas:
        return values != -1 or candidates == -1
    cells = [
        sum(math.ceil(canvas[0] / stride) * math.ceil(canvas[1] / stride) for stride in strides)
        for strides in stride_sets
    ]
    return any(candidates == count * each for count in cells for each in anchors)
