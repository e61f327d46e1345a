"""The best classes of the whole image."""

from collections.abc import Mapping

import numpy as np

from preproc_gen.client import Classification
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import Agreement, AnswerKind, ranked_json
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import Caution
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import Tensors
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


class Classes(AnswerKind[Classification]):
    name = "classes"
    keys = ("top_k", "softmax", "multi_label", "labels")
    names_classes = in_regions = True

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        (port,) = (decoder.roles(network.outputs) or {}).values()
        is_named = network.labels or "logit" in port.name or port.shape[-1] >= 1000
        is_asked_for = spec.model and spec.model.decoder
        if is_named or is_asked_for or not network.softmax:
            return {}, []
        warning = Caution(
            f"'{port.name}' is read as logits on the preset's word alone. If its values "
            "are measurements, such as an age or a position, add --decoder none."
        )
        return {}, [warning]

    def outputs(self, network: Network) -> list[Signature]:
        return [
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CLASSES, "int32", (-1,)),
            Signature(tensors.LABELS, "object", (-1,)),
        ]

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        scores, wanted = actual[tensors.SCORES], expected[tensors.SCORES]
        if scores.shape != wanted.shape:
            return Agreement(0, len(wanted))
        by_class = dict(zip(expected[tensors.CLASSES], wanted, strict=True))
        # A class may enter the list only in place of one that scores about the same.
        own = np.array([by_class.get(number, wanted[-1]) for number in actual[tensors.CLASSES]])
        close = np.maximum(np.abs(scores - own), np.abs(scores - wanted)) <= leeway
        return Agreement(int(close.sum()), int((~close).sum()))

    def job(
        self, served: ServedPipeline, options: Mapping[str, float | None]
    ) -> Job[Classification]:
        return served.classifying()

    def as_json(self, result: Classification) -> dict[str, object]:
        return ranked_json(result)

    def as_text(self, result: Classification) -> list[str]:
        return [
            f"{label} {score:.2f}"
            for label, score in zip(result.labels, result.scores, strict=True)
        ]
