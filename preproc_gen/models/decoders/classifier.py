"""This module recognises a classifier, and keeps a regression head from being taken for one.

Both end in a dense layer, and transformers calls both outputs "logits". A softmax would turn an age
or a position into a confident class, so logits are chosen only with evidence that they are classes.
"""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.decoder import (
    Decoder,
    Evidence,
    Roles,
    static_length,
    with_rank,
)
from preproc_gen.models.recognition.vectors import (
    IMAGENET_WIDTHS,
    SIGMOIDS,
    could_be_probabilities,
    holds_probabilities,
    looks_like_features,
)
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.classes import ClassPostprocessor
from preproc_gen.spec.network import Network, Port

# A regression head rarely has this many values under the name "logits".
_MANY_VALUES = 10
# A logit of this size is a probability of 0.99995, which a probe image should not get.
_LARGE_LOGIT = 10


class Classifier(Decoder):
    """Decodes one row of logits or probabilities into the best classes."""

    kind = "classes"
    task = "classify"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the only float output of rank 2, or None if there is not exactly one."""
        rows = with_rank(outputs, 2, "float")
        return {"logits": rows[0]} if len(rows) == 1 else None

    def is_named_by(self, evidence: Evidence) -> bool:
        """Return True, because no other decoder reads Ultralytics' task "classify"."""
        return True

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the network has no other output."""
        return len(evidence.outputs) == 1

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the output may hold features or measurements instead of classes."""
        port, rows = roles["logits"], [outputs["logits"] for outputs in samples]
        if looks_like_features(port, rows, evidence):
            return "the output looks like features"
        if _looks_like_measurements(port, rows, evidence):
            values = np.array(rows)
            peak = values.flat[np.abs(values).argmax()]
            return f"the output reaches {peak:.4g}, so it may be a measurement, not a logit"
        if evidence.label_count or _must_be_classes(port, rows, evidence):
            return None
        return (
            "the model names no classes, so the output may be a measurement or an embedding "
            "(for a classifier, add --labels)"
        )

    def infer_settings(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return `softmax: False` if the output already holds probabilities."""
        port = (self.roles(evidence.outputs) or {})["logits"]
        rows = [outputs["logits"] for outputs in samples]
        if holds_probabilities(port, rows, evidence) or evidence.ultralytics:
            return {"softmax": False}
        is_undecided = "softmax" not in evidence.explicit_keys and "logit" not in port.name
        if is_undecided and could_be_probabilities(rows) and port.shape[-1] > 1:
            raise ValueError(
                "the values stay from 0 to 1 but do not sum to 1, so they may be probabilities "
                "(--set model.softmax=false) or logits (--set model.softmax=true)"
            )
        return {}

    def class_count(self, roles: Roles) -> int | None:
        """Return the length of the row, if it is static."""
        return static_length(roles["logits"].shape[-1])

    def postprocessor(self, network: Network) -> ClassPostprocessor:
        """Return the postprocessor that ranks the classes."""
        return ClassPostprocessor(
            network.top_k, network.softmax, network.multi_label, network.labels
        )


def _looks_like_measurements(port: Port, rows: Sequence[np.ndarray], evidence: Evidence) -> bool:
    """Return whether the values are large and, unlike the logits of several classes, positive."""
    width = port.shape[-1]
    if not rows or width in IMAGENET_WIDTHS or evidence.label_count >= _MANY_VALUES:
        return False
    values = np.array(rows)
    return bool(np.abs(values).max() > _LARGE_LOGIT and (width == 1 or values.min() >= 0))


def _must_be_classes(port: Port, rows: Sequence[np.ndarray], evidence: Evidence) -> bool:
    """Return whether an output without class names can only be a classifier's."""
    width, is_named_logits = port.shape[-1], "logit" in port.name
    if holds_probabilities(port, rows, evidence):
        # A few sigmoids are also the usual way to predict a box or points as fractions.
        ends_in_sigmoid = evidence.producers.get(port.name) in SIGMOIDS
        has_few_sigmoids = ends_in_sigmoid and 1 < width < min(IMAGENET_WIDTHS)
        return not has_few_sigmoids or "multi_label" in evidence.explicit_keys
    if {"softmax", "multi_label", "top_k"} & set(evidence.explicit_keys):
        # The user has set a key that only a classifier reads.
        return True
    if width >= min(IMAGENET_WIDTHS):
        return is_named_logits or "classifier" in evidence.family
    # Coordinates and sizes are positive, and the logits of unlikely classes are negative.
    return is_named_logits and width >= _MANY_VALUES and all(row.min() <= 0 for row in rows)
