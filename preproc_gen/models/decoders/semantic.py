"""This module recognises a semantic segmenter, and finds out what its map holds."""

from collections.abc import Sequence

import numpy as np

from preproc_gen.models.recognition.decoder import Evidence, Roles, static_length
from preproc_gen.models.recognition.maps import MapDecoder
from preproc_gen.models.recognition.vectors import SIGMOIDS, could_be_probabilities
from preproc_gen.runtime.postprocessors.base import Outputs, are_probabilities, are_whole
from preproc_gen.runtime.postprocessors.maps import SegmentPostprocessor, to_channels_first
from preproc_gen.spec.network import Network, Port


def _has_usual_form(port: Port) -> bool:
    """Return whether an output has four axes or holds integers, as a segmenter's usually does.

    Three axes of floats are far more often a table of boxes.
    """
    return len(port.shape) == 4 or "int" in port.dtype


class Semantic(MapDecoder):
    """Decodes logits, probabilities or class numbers into a class for each pixel."""

    kind = "segments"
    name = "semantic"
    output_name_pattern = "logit|seg"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the only map, and prefer one that has a segmenter's usual form."""
        return super().roles(list(filter(_has_usual_form, outputs))) or super().roles(outputs)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the only output has a segmenter's usual form and the canvas's ratio."""
        return _has_usual_form(roles["map"]) and super().is_likely(roles, evidence)

    def class_count(self, roles: Roles) -> int | None:
        """Return the number of classes. A map of class numbers does not show it."""
        port = roles["map"]
        if not port.dtype.startswith("float"):
            return None
        if len(port.shape) == 3:
            channels = 1
        else:
            channel_axis = -1 if self.channels_last else 1
            channels = port.shape[channel_axis]
        # A single channel separates the foreground from the background.
        return 2 if channels == 1 else static_length(channels)

    def infer_settings(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return `channels_last`, `softmax` and `multi_label`, where the maps show them."""
        layout = super().infer_settings(samples, evidence)
        port = (self.roles(evidence.outputs) or {})["map"]
        if not samples or not port.dtype.startswith("float"):
            return layout
        channels_last = self.channels_last or "channels_last" in layout
        maps = [to_channels_first(outputs["map"], channels_last) for outputs in samples]
        return layout | self._activation_settings(port, maps, evidence)

    def _activation_settings(
        self, port: Port, maps: Sequence[np.ndarray], evidence: Evidence
    ) -> dict[str, object]:
        """Return the values of `softmax` and `multi_label` that these [C, H, W] maps need."""
        channels = len(maps[0])
        if channels == 1 and all(map(are_whole, maps)) and max(map(np.max, maps)) > 1:
            raise ValueError(
                "the map holds whole numbers as floats (export class numbers as integers)"
            )
        last_operator = evidence.producers.get(port.name)
        ends_in_sigmoid = last_operator in SIGMOIDS and all(map(are_probabilities, maps))
        if not ends_in_sigmoid and not could_be_probabilities(maps):
            return {}
        if channels == 1:
            return {"softmax": False}
        if ends_in_sigmoid:
            return {"softmax": False, "multi_label": True}

        # Quantising leaves the sums a little off.
        tolerance = 0.02 + channels / 255
        sums_to_1 = all(np.abs(values.sum(axis=0) - 1).max() < tolerance for values in maps)
        if last_operator == "Softmax" or sums_to_1:
            # The best class is the same before and after a softmax.
            return {"softmax": False} if self.multi_label else {}
        if self.multi_label:
            return {"softmax": False, "multi_label": True}
        if "softmax" not in evidence.explicit_keys and "logit" not in port.name:
            raise ValueError(
                "the values stay from 0 to 1 but do not sum to 1, so they may be independent "
                "probabilities (--multi-label) or logits (--set model.softmax=true)"
            )
        return {}

    def postprocessor(self, network: Network) -> SegmentPostprocessor:
        """Return the postprocessor that gives each pixel of the source image a class."""
        port = (self.roles(network.outputs) or {})["map"]
        holds_class_numbers = not port.dtype.startswith("float")
        return SegmentPostprocessor(
            network.softmax, network.multi_label, network.channels_last, holds_class_numbers
        )
