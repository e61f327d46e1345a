"""This module names a detection for the terminal and for pictures."""

from preproc_gen.client import Classification, Detections, Text


def caption(detections: Detections, index: int) -> str:
    """Return a box's class name, followed by the labels and text that later stages gave it."""
    words = []
    for stage_results in detections.stages.values():
        result = stage_results[index]
        if isinstance(result, Classification):
            words.append(result.labels[0])
        elif isinstance(result, Text):
            words += result.texts
    label = detections.labels[index]
    return f"{label}: {', '.join(words)}" if words else label
