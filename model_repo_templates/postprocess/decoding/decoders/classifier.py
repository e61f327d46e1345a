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
    sigmoid,
    softmax,
    with_rank,
)
from ..geometry import Geometry
from ..heads.vectors import SUREST_LOGIT, could_be_chances, looks_like_features, scores_already


class Classifier(Decoder):
    head = "classes"
    task = "classify"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        floats = with_rank(outputs, 2, "float")
        return {"logits": floats[0]} if len(floats) == 1 else None

    def is_named_by(self, evidence: Evidence) -> bool:
        return True

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return len(evidence.outputs) == 1

    def doubt(self, roles: Roles, samples: Sequence[Tensors], evidence: Evidence) -> str | None:
        port, rows = roles["logits"], [each["logits"] for each in samples]
        if looks_like_features(port, rows, evidence):
            return "its output looks like features"
        named = evidence.label_count or "logit" in port.name
        if port.shape[-1] == 1 and not named and rows and np.abs(rows).max() > SUREST_LOGIT:
            return f"its one value reaches {np.abs(rows).max():.4g}, and may be a measurement"
        told = named or "classifier" in evidence.family
        return None if told or scores_already(port, rows, evidence) else "it may be an embedding"

    def measured(self, samples: Sequence[Tensors], evidence: Evidence) -> dict[str, Any]:
        port = (self.roles(evidence.outputs) or {})["logits"]
        rows = [each["logits"] for each in samples]
        if scores_already(port, rows, evidence) or evidence.ultralytics:
            return {"softmax": False}
        is_open = "softmax" not in evidence.told and "logit" not in port.name
        if is_open and could_be_chances(rows) and port.shape[-1] > 1:
            raise ValueError(
                "its values stay from 0 to 1 without summing to 1, so they may be chances "
                "(--set model.softmax=false) or logits (--set model.softmax=true)"
            )
        return {}

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["logits"].shape[-1], 0)

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        scores = outputs["logits"]
        refuse_unless(scores.max() < np.inf)
        if settings["softmax"]:
            # A softmax of one logit is always 1.
            scores = (
                sigmoid(scores) if settings["multi_label"] or len(scores) == 1 else softmax(scores)
            )
        refuse_unless(np.isfinite(scores).all())
        classes = np.argsort(-scores, kind="stable")[: settings["top_k"]].astype(np.int32)
        labels = labels_of(classes, settings["labels"])
        return {"scores": scores[classes], "classes": classes, "labels": labels}


DECODER = Classifier()
