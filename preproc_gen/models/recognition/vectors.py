"""This module tells whether a row of values holds class scores, features or measurements."""

import re
from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.decoder import Evidence
from preproc_gen.runtime.postprocessors.base import are_probabilities
from preproc_gen.spec.network import Port

# An ImageNet classifier has 1000 classes. TensorFlow's add one for the background.
IMAGENET_WIDTHS = (1000, 1001)
SIGMOIDS = ("Sigmoid", "HardSigmoid")

# This is the step between probabilities that are quantised to the positive half of int8.
_LARGEST_INT8_STEP = 1 / 127
_FEATURE_NAMES = re.compile(r"embed|pool|feat|hidden", re.IGNORECASE)
# A backbone ends in one of these. A classifier ends in a dense layer, a softmax or a sigmoid.
_FEATURE_ENDINGS = (
    *("LayerNormalization", "BatchNormalization", "LpNormalization", "Div"),
    *("GlobalAveragePool", "AveragePool", "GlobalMaxPool", "ReduceMean", "Relu", "Tanh"),
)


def _sums_to_1(row: np.ndarray) -> bool:
    """Return whether the row sums to 1, allowing for the rounding of a quantised network."""
    levels = np.unique(np.append(row, 0))
    # Quantised values repeat or are exactly 0. Each of them may be off by half a step.
    is_quantised = len(levels) <= len(row)
    step = 0.0
    if is_quantised:
        step = min(np.diff(levels).min(initial=1), _LARGEST_INT8_STEP)
    return bool(abs(row.sum() - 1) < 0.01 + step * len(row) / 2)


def could_be_probabilities(rows: Sequence[np.ndarray]) -> bool:
    """Return whether every value is from 0 to 1, and not all of them are 0."""
    return all(are_probabilities(row) for row in rows) and any(row.any() for row in rows)


def holds_probabilities(port: Port, rows: Sequence[np.ndarray], evidence: Evidence) -> bool:
    """Return whether the network has already applied a softmax or a sigmoid to this output."""
    if evidence.producers.get(port.name) in ("Softmax", *SIGMOIDS):
        return all(are_probabilities(row) for row in rows)
    return could_be_probabilities(rows) and len(rows[0]) > 1 and all(map(_sums_to_1, rows))


def looks_like_features(port: Port, rows: Sequence[np.ndarray], evidence: Evidence) -> bool:
    """Return whether the output's name, length or last operator marks it as an embedding."""
    width = port.shape[-1]
    if holds_probabilities(port, rows, evidence) or width == evidence.label_count:
        return False
    if _FEATURE_NAMES.search(port.name):
        return True
    if "logit" in port.name or width == 1:
        return False
    have_unit_length = all(abs(np.linalg.norm(row) - 1) < 0.002 for row in rows)
    if rows and have_unit_length:
        return True
    # A few ImageNet classifiers, such as SqueezeNet, also end by pooling.
    return evidence.producers.get(port.name) in _FEATURE_ENDINGS and width not in IMAGENET_WIDTHS
