"""Telling a row of class scores from a row of features."""

import re
from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.decoder import Evidence
from preproc_gen.runtime.postprocessors.base import are_probabilities
from preproc_gen.spec.network import Port

_FEATURE_NAMES = re.compile(r"embed|pool|feat|hidden", re.IGNORECASE)
# A classifier ends in a dense layer, or in what turns its logits into chances.
_FEATURE_ENDINGS = (
    *("LayerNormalization", "BatchNormalization", "LpNormalization", "Div"),
    *("GlobalAveragePool", "AveragePool", "GlobalMaxPool", "ReduceMean", "Relu", "Tanh"),
)
_IMAGENET_WIDTHS = (1000, 1001)
# Past this, a sigmoid is within 1% of 0 or 1.
SUREST_LOGIT = 5


def _sums_to_1(row: np.ndarray) -> bool:
    """Quantised chances are each rounded by up to half a step."""
    gaps = np.diff(np.unique(np.append(row, 0)))
    step = gaps.min(initial=1) if 0 in row or len(gaps) < len(row) else 0
    return bool(abs(row.sum() - 1) < 0.01 + min(step, 1 / 127) * len(row) / 2)


def could_be_probabilities(rows: Sequence[np.ndarray]) -> bool:
    """Whether every value is from 0 to 1. Zeros alone show nothing."""
    return all(are_probabilities(row) for row in rows) and any(row.any() for row in rows)


def scores_already(port: Port, rows: Sequence[np.ndarray], evidence: Evidence) -> bool:
    """The values decide. The graph does only where they leave it open."""
    if evidence.producers.get(port.name) in ("Softmax", "Sigmoid", "HardSigmoid"):
        return all(are_probabilities(row) for row in rows)
    return could_be_probabilities(rows) and len(rows[0]) > 1 and all(map(_sums_to_1, rows))


def looks_like_features(port: Port, rows: Sequence[np.ndarray], evidence: Evidence) -> bool:
    width = port.shape[-1]
    if scores_already(port, rows, evidence) or width == evidence.label_count:
        return False
    if _FEATURE_NAMES.search(port.name):
        return True
    if "logit" in port.name or width == 1:
        return False
    unit_length = bool(rows) and all(abs(np.linalg.norm(row) - 1) < 0.002 for row in rows)
    by_ending = evidence.producers.get(port.name) in _FEATURE_ENDINGS
    # A few classifiers, such as SqueezeNet, end by pooling their class maps.
    return unit_length or (by_ending and width not in _IMAGENET_WIDTHS)
