"""This module turns a classifier's logits or probabilities into its best classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .base import Outputs, Postprocessor, labels_of, require_finite, sigmoid, softmax
from .geometry import Geometry


@dataclass(frozen=True)
class ClassPostprocessor(Postprocessor):
    """Returns the `top_k` classes, best first."""

    top_k: int
    # False if the network's output already holds probabilities.
    softmax: bool
    multi_label: bool
    labels: Sequence[str] | None

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Return one image's best classes, with their scores and labels."""
        scores = outputs["logits"]
        # A logit of minus infinity is a valid way to rule a class out.
        require_finite(scores.max() < np.inf)
        if self.softmax:
            # A softmax of one logit is always 1, so a binary classifier needs a sigmoid.
            scores = sigmoid(scores) if self.multi_label or len(scores) == 1 else softmax(scores)
        require_finite(np.isfinite(scores).all())
        classes = np.argsort(-scores, kind="stable")[: self.top_k].astype(np.int32)
        labels = labels_of(classes, self.labels)
        return {"scores": scores[classes], "classes": classes, "labels": labels}
