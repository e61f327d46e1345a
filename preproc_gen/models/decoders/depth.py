"""One value for each pixel, such as depth."""

from preproc_gen.models.recognition.maps import MapDecoder
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.maps import DepthPostprocessor, planes
from preproc_gen.spec.network import Network, Port


class Depth(MapDecoder):
    kind = name = "depth"
    output_names = "depth|disp"

    def is_map(self, port: Port) -> bool:
        one_channel = port.shape[1:-2] in ((), (1,), (-1,)) or port.shape[3:] == (1,)
        return port.dtype.startswith("float") and one_channel

    def contradiction(self, outputs: Outputs) -> str | None:
        return (
            None
            if len(planes(outputs["map"], self.channels_last)) == 1
            else "it has several values for each pixel"
        )

    def postprocessor(self, network: Network) -> DepthPostprocessor:
        return DepthPostprocessor(network.channels_last)


DECODER = Depth()
