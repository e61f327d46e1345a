"""This module recognises a network that returns one value for each pixel, such as depth."""

from preproc_gen.models.recognition.maps import MapDecoder
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.maps import DepthPostprocessor, to_channels_first
from preproc_gen.spec.network import Network, Port


class Depth(MapDecoder):
    """Decodes a map of floats with one channel."""

    kind = name = "depth"
    output_name_pattern = "depth|disp"

    def is_map(self, port: Port) -> bool:
        """Return whether the output holds floats, and can have a single channel."""
        has_one_channel = len(port.shape) == 3 or port.shape[1] in (1, -1) or port.shape[3] == 1
        return port.dtype.startswith("float") and has_one_channel

    def value_problem(self, outputs: Outputs) -> str | None:
        """Return a reason if the map turns out to have several channels."""
        if len(to_channels_first(outputs["map"], self.channels_last)) != 1:
            return "the map has several values for each pixel"
        return None

    def postprocessor(self, network: Network) -> DepthPostprocessor:
        """Return the postprocessor that resizes the map to the source image."""
        return DepthPostprocessor(network.channels_last)
