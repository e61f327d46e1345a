"""One row of logits or scores, as the best classes."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, less, with_rank
from preproc_gen.models.recognition.vectors import (
    SUREST_LOGIT,
    could_be_probabilities,
    looks_like_features,
    scores_already,
)
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.classes import ClassPostprocessor
from preproc_gen.spec.network import Network, Port


class Classifier(Decoder):
    kind = "classes"
    task = "classify"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        floats = with_rank(outputs, 2, "float")
        return {"logits": floats[0]} if len(floats) == 1 else None

    def is_named_by(self, evidence: Evidence) -> bool:
        return True

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return len(evidence.outputs) == 1

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        port, rows = roles["logits"], [each["logits"] for each in samples]
        if looks_like_features(port, rows, evidence):
            return "its output looks like features"
        named = evidence.label_count or "logit" in port.name
        if port.shape[-1] == 1 and not named and rows and np.abs(rows).max() > SUREST_LOGIT:
            return f"its one value reaches {np.abs(rows).max():.4g}, and may be a measurement"
        told = named or "classifier" in evidence.family
        return None if told or scores_already(port, rows, evidence) else "it may be an embedding"

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        port = (self.roles(evidence.outputs) or {})["logits"]
        rows = [each["logits"] for each in samples]
        if scores_already(port, rows, evidence) or evidence.ultralytics:
            return {"softmax": False}
        is_open = "softmax" not in evidence.told and "logit" not in port.name
        if is_open and could_be_probabilities(rows) and port.shape[-1] > 1:
            raise ValueError(
                "its values stay from 0 to 1 without summing to 1, so they may be chances "
                "(--set model.softmax=false) or logits (--set model.softmax=true)"
            )
        return {}

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["logits"].shape[-1], 0)

    def postprocessor(self, network: Network) -> ClassPostprocessor:
        return ClassPostprocessor(
            network.top_k, network.softmax, network.multi_label, network.labels
        )


DECODER = Classifier()
