"""This module recognises a network that returns one value for each pixel, such as depth."""

from preproc_gen.models.recognition.maps import MapDecoder
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.maps import DepthPostprocessor, planes
from preproc_gen.spec.network import Network, Port


class Depth(MapDecoder):
    """Decodes a map of floats with one channel."""

    kind = name = "depth"
    output_names = "depth|disp"

    def is_map(self, port: Port) -> bool:
        has_one_channel = len(port.shape) == 3 or port.shape[1] in (1, -1) or port.shape[3] == 1
        return port.dtype.startswith("float") and has_one_channel

    def contradiction(self, outputs: Outputs) -> str | None:
        if len(planes(outputs["map"], self.channels_last)) != 1:
            return "the map has several values for each pixel"
        return None

    def postprocessor(self, network: Network) -> DepthPostprocessor:
        return DepthPostprocessor(network.channels_last)
