"""This module reads the thresholds that a client sends as request parameters.

A threshold is normally an input tensor. Triton also accepts any key under `parameters`, and its
`generate` endpoint turns every unknown key into one. Neither may be ignored silently.
"""

from collections.abc import Collection, Mapping

import numpy as np

from .operation import Tensors
from .refusals import BadRequest

THRESHOLDS = ("score_threshold", "iou_threshold")
# What other libraries call their thresholds. A name that contains "thres", or the common
# misspelling "tresh", counts too.
_FOREIGN_NAMES = ("conf", "confidence", "iou", "min_score", "overlap")


def check_parameters(parameters: Mapping[str, object], accepted: Collection[str]) -> None:
    """Refuse a parameter that is meant as a threshold, but that this pipeline would ignore."""
    for name in parameters:
        lowercase = name.lower()
        is_threshold = lowercase in _FOREIGN_NAMES or "thres" in lowercase or "tresh" in lowercase
        if is_threshold and name not in accepted:
            advice = f"send {' or '.join(accepted)}" if accepted else "it takes no thresholds"
            raise BadRequest(
                f"the request has '{name}', which this pipeline does not use; {advice}"
            )


def thresholds_from_parameters(
    parameters: Mapping[str, object],
    inputs: Mapping[str, np.ndarray],
    accepted: Collection[str],
    batch_size: int,
) -> Tensors:
    """Return the accepted thresholds among a request's parameters, as input tensors."""
    thresholds = {}
    for name in accepted:
        if name not in parameters:
            continue
        try:
            value = float(str(parameters[name]))
        except ValueError:
            raise BadRequest(
                f"{name} must be a number from 0 to 1, but it is {parameters[name]!r}"
            ) from None
        thresholds[name] = np.full((batch_size, 1), value, np.float32)
        if name in inputs and not np.array_equal(inputs[name], thresholds[name]):
            raise BadRequest(f"{name} is both an input and a parameter; send only one of them")
    return thresholds
