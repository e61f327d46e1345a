"""This module holds what the decoders of per-pixel maps share."""

import re
from collections.abc import Sequence
from copy import copy

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.spec.network import Network, Port

# torchvision's segmenters have a second output of this name, which only helps training.
_AUXILIARY_OUTPUT = "aux"


class MapDecoder(Decoder):
    """Decodes an output that has values for each pixel of the canvas."""

    # Its name in decoders.yaml.
    name: str
    # A regular expression for the names that exporters give to such an output.
    output_name_pattern: str
    channels_last = False
    multi_label = False

    def is_map(self, port: Port) -> bool:
        """Return whether an output of three or four axes can be this decoder's map."""
        return True

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the only output that can be the map, or None if there is not exactly one."""
        maps = [
            port
            for port in outputs
            if len(port.shape) in (3, 4) and self.is_map(port) and port.name != _AUXILIARY_OUTPUT
        ]
        return {"map": maps[0]} if len(maps) == 1 else None

    def configured(self, network: Network) -> "MapDecoder":
        """Return a copy with the network's `channels_last` and `multi_label`."""
        decoder = copy(self)
        decoder.channels_last, decoder.multi_label = network.channels_last, network.multi_label
        return decoder

    def infer_settings(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """Return the setting `channels_last` if the map's shape shows that layout."""
        port = (self.roles(evidence.outputs) or {})["map"]
        return {"channels_last": True} if self._has_channels_last(port, evidence) else {}

    def _has_channels_last(self, port: Port, evidence: Evidence) -> bool:
        """Return whether the map is [N, H, W, C], judging by which axes have the canvas's ratio."""
        if "channels_last" in evidence.explicit_keys or len(port.shape) != 4:
            return self.channels_last
        fits_channels_first = has_aspect_ratio_of(port.shape[2:], evidence.canvas)
        fits_channels_last = has_aspect_ratio_of(port.shape[1:3], evidence.canvas)
        if fits_channels_first and fits_channels_last:
            # A network returns its channels in the same place as it takes them.
            return evidence.channels_last
        return fits_channels_last

    def _fits_canvas(self, port: Port, evidence: Evidence) -> bool:
        sides = port.shape[1:3] if self._has_channels_last(port, evidence) else port.shape[-2:]
        return has_aspect_ratio_of(sides, evidence.canvas)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the map is the only output, and has the canvas's aspect ratio."""
        names = {port.name for port in evidence.outputs} - {_AUXILIARY_OUTPUT}
        return len(names) == 1 and self._fits_canvas(roles["map"], evidence)

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return a reason if the map cannot be mapped back to the whole source image."""
        if evidence.crops:
            return "the preprocessing crops the image, so the map would not cover all of it"
        if not self._fits_canvas(roles["map"], evidence):
            return "the map does not have the aspect ratio of the model's input"
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason unless the map's name, the labels or the preset suggest this decoder."""
        has_usual_name = re.search(self.output_name_pattern, roles["map"].name, re.IGNORECASE)
        labels_fit = evidence.label_count == self.class_count(roles)
        if has_usual_name or labels_fit or self.name in evidence.family:
            return None
        return "nothing says what the map holds"


def has_aspect_ratio_of(sides: Sequence[int], canvas: tuple[int, int]) -> bool:
    """Return whether a map of this height and width has the canvas's aspect ratio."""
    height, width = sides
    canvas_height, canvas_width = canvas
    if -1 in (height, width, canvas_height, canvas_width):
        return True
    expected_height = width * canvas_height / canvas_width
    return abs(expected_height - height) <= 1
