"""This module recognises a network that reads a line of text.

Such a network returns a score for each character at each step along the line. Under CTC
(connectionist temporal classification), one more class, the blank, stands for no character.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from preproc_gen.models.dictionaries import characters_by_class
from preproc_gen.models.recognition.decoder import (
    Decoder,
    Evidence,
    Roles,
    static_length,
    with_rank,
)
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities
from preproc_gen.runtime.postprocessors.text import TextPostprocessor
from preproc_gen.spec.network import Network, Port


class Ctc(Decoder):
    """Recognises an output of [batch, steps, classes] from a network that was trained with CTC."""

    kind = "text"
    defaults: ClassVar = {"score_threshold": 0.5}

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the only float output of rank 3, or None if there is not exactly one."""
        tables = with_rank(outputs, 3, "float")
        return {"steps": tables[0]} if len(tables) == 1 else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the preset names this decoder, since the shape alone says too little."""
        return "ctc" in evidence.family

    def infer_settings(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return what the probe images show: whether a softmax is needed, and the blank's class."""
        if not samples:
            return {}
        steps = np.concatenate([sample["steps"] for sample in samples])
        settings: dict[str, object] = {}
        if are_probabilities(steps) and np.abs(steps.sum(axis=1) - 1).max() < 0.05:
            settings["softmax"] = False
        # The probe images hold no text, so a trained network returns the blank at most steps.
        steps_won_by_class = np.bincount(steps.argmax(axis=1))
        if steps_won_by_class.max() > len(steps) / 2:
            settings["blank"] = int(steps_won_by_class.argmax())
        return settings

    def class_count(self, roles: Roles) -> int | None:
        """Return the number of classes, the blank included, if the output's shape says it."""
        return static_length(roles["steps"].shape[2])

    def postprocessor(self, network: Network) -> TextPostprocessor:
        """Return the postprocessor, with a character for each class."""
        class_count = self.class_count(self.roles(network.outputs) or {})
        characters = characters_by_class(network.labels or (), class_count, network.blank or 0)
        return TextPostprocessor(characters, network.softmax, network.score_threshold)
