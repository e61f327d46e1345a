"""Which decoders fit a network's outputs, and the part that each output plays."""

import math
from collections.abc import Sequence

from preproc_gen.spec.model import Port

Roles = dict[str, Port]

_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


def roles(decoder: str, outputs: Sequence[Port]) -> Roles | None:
    """The outputs that a decoder reads, or None if they are not there."""
    tables = [port for port in outputs if len(port.shape) == 3]
    rows = [port for port in outputs if len(port.shape) == 2]
    floats = [port for port in rows if port.dtype.startswith("float")]
    integers = [port for port in rows if port.dtype.startswith("int")]
    boxes = [port for port in tables if port.shape[2] == 4 or "box" in port.name]
    if decoder == "classifier":
        return {"logits": floats[0]} if len(floats) == 1 else None
    if decoder in ("detr", "rtdetr", "efficient_nms"):
        boxes = [port for port in boxes if port.name == "pred_boxes"] or boxes
        boxes = [port for port in boxes if port.name != "logits"]
        if len(boxes) != 1:
            return None
        if decoder == "efficient_nms":
            if len(floats) != 1 or len(integers) != 2:
                return None
            count, classes = sorted(integers, key=lambda port: port.shape[1] != 1)
            return {"count": count, "boxes": boxes[0], "scores": floats[0], "classes": classes}
        if decoder == "rtdetr" and len(floats) == len(integers) == 1:
            return {"classes": integers[0], "boxes": boxes[0], "scores": floats[0]}
        logits = [port for port in tables if port.name == "logits"]
        logits = logits or [port for port in tables if port != boxes[0]]
        return {"logits": logits[0], "boxes": boxes[0]} if len(logits) == 1 else None
    if len(tables) != 1:
        return None
    _, first, last = tables[0].shape
    if decoder in ("end2end", "rtdetr_ultralytics"):
        fits = last in (6, -1)
    elif decoder == "yolov8":
        fits = last == -1 or first == -1 or 4 < first < last
    else:
        fits = last == -1 or (last > 5 and (first == -1 or first > last))
    return {"predictions": tables[0]} if fits else None


def class_count(decoder: str, found: Roles) -> int | None:
    """How many classes the outputs score, where their shape tells."""
    if "logits" in found:
        length, others = found["logits"].shape[-1], int(decoder == "detr")
    elif decoder == "yolov8":
        length, others = found["predictions"].shape[1], 4
    elif decoder in ("yolov5", "yolox", "yolox_decoded"):
        length, others = found["predictions"].shape[2], 5
    else:
        return None
    return None if length == -1 else length - others


def fits_grid(decoder: str, found: Roles, canvas: tuple[int, int]) -> bool:
    """Whether the number of candidates is one that this head makes at this size."""
    if "predictions" not in found:
        return True
    shape = found["predictions"].shape
    if decoder in ("end2end", "rtdetr_ultralytics"):
        return shape[2] == 6 and shape[1] <= 1000
    candidates, values = (shape[2], shape[1]) if decoder == "yolov8" else shape[1:]
    if candidates == -1 or -1 in canvas:
        return values != -1 or candidates == -1
    cells = [
        sum(math.ceil(canvas[0] / stride) * math.ceil(canvas[1] / stride) for stride in strides)
        for strides in _STRIDE_SETS[: 2 if decoder.startswith("yolox") else None]
    ]
    anchors = (1, 3) if decoder == "yolov5" else (1,)
    return any(candidates == count * each for count in cells for each in anchors)
