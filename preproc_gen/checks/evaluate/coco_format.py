"""This module converts detections to the entries of a COCO results file."""

from typing import Any

import numpy as np

from preproc_gen.client import Detections

# mAP also counts detections with low scores, and comes out far too low without them.
SCORE_THRESHOLD = 0.001


def rounded(values: np.ndarray, digits: int = 2) -> list:
    """Return an array as nested lists of rounded floats, for JSON."""
    return values.astype(float).round(digits).tolist()


def run_lengths(detections: Detections) -> list[dict[str, Any]]:
    """Return each instance mask in COCO's compressed run-length encoding."""
    if not detections.packed_masks:
        return []
    import pycocotools.mask

    height, width = detections.geometry.source_height, detections.geometry.source_width
    # All masks share one image. A hundred separate masks of 12 megapixels would take 1.2 GB.
    canvas = np.zeros((height, width), np.uint8, order="F")
    encodings = []
    for mask in detections.packed_masks:
        box, pixels = mask.in_box()
        canvas[box] = pixels
        counts = pycocotools.mask.encode(canvas)["counts"]
        encodings.append({"size": [height, width], "counts": counts.decode()})
        canvas[box] = 0
    return encodings


def coco_entries(detections: Detections) -> list[dict[str, Any]]:
    """Return an entry for each detection, with the model's class number as its `category_id`."""
    masks = run_lengths(detections)
    entries = []
    for index, (x1, y1, x2, y2) in enumerate(detections.boxes.tolist()):
        entry: dict[str, Any] = {
            "category_id": int(detections.classes[index]),
            "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": round(float(detections.scores[index]), 5),
        }
        if masks:
            entry["segmentation"] = masks[index]
        if detections.keypoints is not None:
            entry["keypoints"] = rounded(detections.keypoints[index].ravel(), 3)
        if detections.corners is not None:
            entry["segmentation"] = [rounded(detections.corners[index].ravel())]
        entries.append(entry)
    return entries
