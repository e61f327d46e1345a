"""What the decoders of a value for each pixel share."""

import re
from collections.abc import Sequence
from copy import copy

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.spec.network import Network, Port


class MapDecoder(Decoder):
    # Its name as a decoder, and the words by which exporters name such an output.
    name: str
    output_names: str
    channels_last = False

    def is_map(self, port: Port) -> bool:
        raise NotImplementedError

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        maps = [port for port in outputs if len(port.shape) in (3, 4) and self.is_map(port)]
        # torchvision's segmenters have an auxiliary output beside the real one.
        maps = [port for port in maps if port.name != "aux"]
        return {"map": maps[0]} if len(maps) == 1 else None

    def configured(self, network: Network) -> "MapDecoder":
        changed = copy(self)
        changed.channels_last = network.channels_last
        return changed

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        port = (self.roles(evidence.outputs) or {})["map"]
        return {"channels_last": True} if self._is_last(port, evidence) else {}

    def _is_last(self, port: Port, evidence: Evidence) -> bool:
        """Where both ways fit the canvas, a network gives its channels as it takes them."""
        if "channels_last" in evidence.told or len(port.shape) != 4:
            return self.channels_last
        first, last = (
            in_proportion(each, evidence.canvas) for each in (port.shape[2:], port.shape[1:3])
        )
        return last and (evidence.channels_last or not first)

    def _fits(self, port: Port, evidence: Evidence) -> bool:
        sides = port.shape[1:3] if self._is_last(port, evidence) else port.shape[-2:]
        return in_proportion(sides, evidence.canvas)

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        others = [port for port in evidence.outputs if port != roles["map"] and port.name != "aux"]
        return not others and self._fits(roles["map"], evidence)

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        if evidence.crops:
            return "a crop leaves part of the image without values"
        if not self._fits(roles["map"], evidence):
            return "its map does not have the canvas's proportions"
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        port = roles["map"]
        named = re.search(self.output_names, port.name, re.IGNORECASE)
        if (
            named
            or self.name in evidence.family
            or evidence.label_count == (self.class_count(roles) or -1)
        ):
            return None
        return "it may be a map of something else"


def in_proportion(sides: Sequence[int], canvas: tuple[int, int]) -> bool:
    height, width = sides
    return -1 in (height, width, *canvas) or abs(width * canvas[0] / canvas[1] - height) <= 1
