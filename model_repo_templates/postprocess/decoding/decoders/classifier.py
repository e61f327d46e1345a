"""One row of logits or scores, as the best classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..decoder import (
    Decoder,
    Evidence,
    Port,
    Roles,
    Tensors,
    labels_of,
    less,
    refuse_unless,
    softmax,
    with_rank,
)
from ..geometry import Geometry


class Classifier(Decoder):
    head = "classes"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        floats = with_rank(outputs, 2, "float")
        return {"logits": floats[0]} if len(floats) == 1 else None

    def is_named_by(self, evidence: Evidence) -> bool:
        return evidence.ultralytics.get("task") == "classify"

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        # A row of numbers may as well be an embedding.
        return len(evidence.outputs) == 1 and (
            evidence.has_labels or "classifier" in evidence.family
        )

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["logits"].shape[-1], 0)

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        scores = softmax(outputs["logits"]) if settings["softmax"] else outputs["logits"]
        refuse_unless(np.isfinite(scores).all())
        classes = np.argsort(-scores, kind="stable")[: settings["top_k"]].astype(np.int32)
        labels = labels_of(classes, settings["labels"])
        return {"scores": scores[classes], "classes": classes, "labels": labels}


DECODER = Classifier()
