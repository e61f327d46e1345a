"""Telling a row of class scores from a row of features."""

import re
from collections.abc import Sequence

import numpy as np

from ..decoder import Evidence, Port, are_chances

_FEATURE_NAMES = re.compile(r"embed|pool|feat|hidden", re.IGNORECASE)
# A classifier ends in a dense layer, or in what turns its logits into chances.
_FEATURE_ENDINGS = (
    *("LayerNormalization", "BatchNormalization", "LpNormalization", "scale and shift", "Div"),
    *("GlobalAveragePool", "AveragePool", "GlobalMaxPool", "ReduceMean", "Relu", "Tanh"),
)
_IMAGENET_WIDTHS = (1000, 1001)


def scores_already(port: Port, rows: Sequence[np.ndarray], evidence: Evidence) -> bool:
    if evidence.producers.get(port.name) in ("Softmax", "Sigmoid"):
        return True
    sums_to_1 = [are_chances(row) and abs(row.sum() - 1) < 0.01 for row in rows]
    return bool(rows) and all(sums_to_1) and len(rows[0]) > 1


def looks_like_features(port: Port, rows: Sequence[np.ndarray], evidence: Evidence) -> bool:
    width = port.shape[-1]
    if scores_already(port, rows, evidence) or width == evidence.label_count:
        return False
    unit_length = bool(rows) and all(abs(np.linalg.norm(row) - 1) < 0.002 for row in rows)
    # A few classifiers, such as SqueezeNet, end by pooling their class maps.
    by_ending = (
        evidence.producers.get(port.name) in _FEATURE_ENDINGS and width not in _IMAGENET_WIDTHS
    )
    return bool(_FEATURE_NAMES.search(port.name)) or unit_length or by_ending
