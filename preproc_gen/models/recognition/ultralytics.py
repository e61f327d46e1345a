"""This module reads what the metadata of an Ultralytics export says about the model's head."""

from preproc_gen.models.network_file import Metadata
from preproc_gen.models.recognition.decoder import Evidence


def is_rtdetr(metadata: Metadata) -> bool:
    """Return whether the model is an RT-DETR."""
    # Older exports have no `head`, and name the model only in their description.
    description = f"{metadata.get('head')} {metadata.get('description')}".lower()
    return "rtdetr" in description.replace("-", "")


def selects_its_boxes(evidence: Evidence) -> bool:
    """Return whether the model has an end-to-end head or an NMS of its own."""
    metadata = evidence.ultralytics
    if metadata.get("end2end") or metadata.get("args", {}).get("nms"):
        return True
    # Older exports do not record an end-to-end head, but its six columns show it: corners, a score
    # and a class.
    return "end2end" not in metadata and evidence.outputs[0].shape[-1] == 6
