"""This module works out which step causes a finding, and which library that step uses."""

import numpy as np

from preproc_gen.checks.audit.observation import Observation
from preproc_gen.checks.audit.subject import ServedStep

_BACKEND_LIBRARIES = {"dali": "dali", "onnxruntime": "onnx"}
_RESIZE_CAUSES = ("resize_rule", "filter", "antialias", "subpixel_scale", "size_rounding")
_PLACEMENT_CAUSES = ("padding_sides", "odd_padding_side", "crop_offset", "border", "fill")
# After a resize in floating point, values are 0.25 from a whole grey level on average.
_MAX_DISTANCE_FROM_WHOLE_LEVELS = 0.15


def responsible_step(observation: Observation, cause: str) -> ServedStep | None:
    """Return the step in which a cause is best fixed, or None if the steps are not known."""
    steps = observation.subject.steps
    if not steps:
        return None
    sizing_steps = [step for step in steps if step.changes_size] or steps
    if cause == "exif":
        return steps[0]
    # Of the steps that change the size, the first resizes, and the last pads or crops.
    if cause in _RESIZE_CAUSES:
        return sizing_steps[0]
    return sizing_steps[-1] if cause in _PLACEMENT_CAUSES else steps[-1]


def library_of(observation: Observation, step: ServedStep | None) -> str:
    """Return the library to write a step's fixes for, or "unknown"."""
    if observation.subject.library:
        return observation.subject.library
    if step is None:
        return "unknown"
    if step.backend == "python" and step == responsible_step(observation, "filter"):
        return _python_library(observation)
    return _BACKEND_LIBRARIES.get(step.backend, "unknown")


def _python_library(observation: Observation) -> str:
    """Recognise a Python step's library by its resize filter, since a server shows no code."""
    resampling = observation.shrinking
    if resampling is None or (resampling.antialias and resampling.subpixel):
        return "unknown"
    distances = [np.abs(probe.content - probe.content.round()) for probe in observation.probes]
    if max(distance.mean() for distance in distances) > _MAX_DISTANCE_FROM_WHOLE_LEVELS:
        # The step resizes in floating point. That suggests torchvision, because OpenCV and Pillow
        # are nearly always given uint8.
        has_torch_kernel = resampling.kernel.startswith(("linear", "cubic"))
        return "torchvision" if has_torch_kernel else "opencv"
    # Pillow always antialiases, apart from its nearest neighbour, and OpenCV never does.
    return "pillow" if resampling.antialias or resampling.kernel == "nearest" else "opencv"
