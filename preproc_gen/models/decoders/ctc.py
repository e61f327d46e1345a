"""A recogniser's scores for each character at each step along a line, with the blank first."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, less, with_rank
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.text import TextPostprocessor
from preproc_gen.spec.network import Network, Port


class Ctc(Decoder):
    kind = "text"
    defaults: ClassVar = {"score_threshold": 0.5}

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        tables = with_rank(outputs, 3, "float")
        return {"steps": tables[0]} if len(tables) == 1 else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return "ctc" in evidence.family

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        sum_to_1 = [
            are_probabilities(each["steps"]) and np.abs(each["steps"].sum(axis=1) - 1).max() < 0.05
            for each in samples
        ]
        return {"softmax": False} if samples and all(sum_to_1) else {}

    def class_count(self, roles: Roles) -> int | None:
        return less(roles["steps"].shape[2], 0)

    def postprocessor(self, network: Network) -> TextPostprocessor:
        return TextPostprocessor(network.labels or (), network.softmax, network.score_threshold)


DECODER = Ctc()
