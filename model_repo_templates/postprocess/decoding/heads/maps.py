"""What the decoders of a value for each pixel share."""

import re
from collections.abc import Sequence

import numpy as np

from ..decoder import Decoder, Evidence, Port, Roles, Tensors
from ..geometry import Geometry


class MapDecoder(Decoder):
    # Its name as a decoder, and the words by which exporters name such an output.
    name: str
    output_names: str

    def is_map(self, port: Port) -> bool:
        raise NotImplementedError

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        maps = [port for port in outputs if len(port.shape) in (3, 4) and self.is_map(port)]
        # torchvision's segmenters have an auxiliary output beside the real one.
        maps = [port for port in maps if port.name != "aux"]
        return {"map": maps[0]} if len(maps) == 1 else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        others = [port for port in evidence.outputs if port != roles["map"] and port.name != "aux"]
        return not others and _in_proportion(roles["map"], evidence.canvas)

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        if evidence.crops:
            return "a crop leaves part of the image without values"
        if not _in_proportion(roles["map"], evidence.canvas):
            return "its map does not have the canvas's proportions"
        return None

    def doubt(self, roles: Roles, samples: Sequence[Tensors], evidence: Evidence) -> str | None:
        port = roles["map"]
        named = re.search(self.output_names, port.name, re.IGNORECASE)
        if (
            named
            or self.name in evidence.family
            or evidence.label_count == (self.class_count(roles) or -1)
        ):
            return None
        return "it may be a map of something else"


def _in_proportion(port: Port, canvas: tuple[int, int]) -> bool:
    height, width = port.shape[-2:]
    return -1 in (height, width, *canvas) or abs(width * canvas[0] / canvas[1] - height) <= 1


def source_grid(geometry: Geometry, cells: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Where each row and each column of the source image lies on a map."""
    return (
        geometry.on_grid(np.arange(geometry.source_height), 0, cells[-2]),
        geometry.on_grid(np.arange(geometry.source_width), 1, cells[-1]),
    )
