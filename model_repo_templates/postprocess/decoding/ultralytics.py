"""What the metadata of an Ultralytics export says of its outputs."""

from collections.abc import Mapping
from typing import Any

from .decoder import Evidence


def is_rtdetr(metadata: Mapping[str, Any]) -> bool:
    # Exports from before `head` was recorded name the model in their description.
    described = f"{metadata.get('head')} {metadata.get('description')}".lower()
    return "rtdetr" in described.replace("-", "")


def is_yolo_detector(evidence: Evidence) -> bool:
    return evidence.ultralytics.get("task") == "detect" and not is_rtdetr(evidence.ultralytics)


def selects_its_boxes(evidence: Evidence) -> bool:
    metadata = evidence.ultralytics
    if metadata.get("end2end") or metadata.get("args", {}).get("nms"):
        return True
    # Older exports do not record an end-to-end head; their shape has to tell.
    return "end2end" not in metadata and evidence.outputs[0].shape[-1] == 6
