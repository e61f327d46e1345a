"""A class for each pixel, from logits, chances or the model's own class numbers."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.decoder import Evidence, Roles, less
from preproc_gen.models.recognition.maps import MapDecoder
from preproc_gen.models.recognition.vectors import (
    could_be_probabilities,
)
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities, are_whole
from preproc_gen.runtime.postprocessors.maps import SegmentPostprocessor, planes
from preproc_gen.spec.network import Network, Port


class Semantic(MapDecoder):
    kind = "segments"
    name = "semantic"
    output_names = "logit|seg"
    multi_label = False

    def is_map(self, port: Port) -> bool:
        return True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        usual = [port for port in outputs if len(port.shape) == 4 or "int" in port.dtype]
        return super().roles(usual) or super().roles(outputs)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Three axes of floats are far more often a table of boxes."""
        port = roles["map"]
        return (len(port.shape) == 4 or "int" in port.dtype) and super().is_likely(roles, evidence)

    def _channels(self, port: Port) -> int:
        return 1 if len(port.shape) == 3 else port.shape[-1 if self.channels_last else 1]

    def class_count(self, roles: Roles) -> int | None:
        port = roles["map"]
        if not port.dtype.startswith("float"):
            return None
        return 2 if self._channels(port) == 1 else less(self._channels(port), 0)

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        layout = super().measured(samples, evidence)
        maps = [planes(each["map"], self.channels_last or bool(layout)) for each in samples]
        port = (self.roles(evidence.outputs) or {})["map"]
        if not maps or not port.dtype.startswith("float"):
            return layout
        if len(maps[0]) == 1 and all(map(are_whole, maps)) and np.max([*map(np.max, maps)]) > 1:
            raise ValueError(
                "its one channel holds whole numbers; export class numbers as integers"
            )
        ends_in_sigmoid = evidence.producers.get(port.name) in ("Sigmoid", "HardSigmoid")
        if not could_be_probabilities(maps) and not (
            ends_in_sigmoid and all(map(are_probabilities, maps))
        ):
            return layout
        if len(maps[0]) == 1:
            return layout | {"softmax": False}
        # A softmax needs no undoing, and quantising leaves its sums a little off.
        is_softmax = evidence.producers.get(port.name) == "Softmax" or all(
            np.abs(each.sum(axis=0) - 1).max() < 0.02 + len(each) / 255 for each in maps
        )
        if ends_in_sigmoid or (
            not is_softmax and "multi_label" in evidence.told and self.multi_label
        ):
            return layout | {"softmax": False, "multi_label": True}
        if is_softmax:
            return layout | ({"softmax": False} if self.multi_label else {})
        if "softmax" not in evidence.told and "logit" not in port.name:
            raise ValueError(
                "its values stay from 0 to 1 without summing to 1, so they may be each class's own "
                "chance (--multi-label) or logits (--set model.softmax=true)"
            )
        return layout

    def configured(self, network: Network) -> "Semantic":
        changed = Semantic()
        changed.channels_last, changed.multi_label = network.channels_last, network.multi_label
        return changed

    def postprocessor(self, network: Network) -> SegmentPostprocessor:
        port = (self.roles(network.outputs) or {})["map"]
        class_numbers = not port.dtype.startswith("float")
        return SegmentPostprocessor(
            network.softmax, network.multi_label, network.channels_last, class_numbers
        )


DECODER = Semantic()
