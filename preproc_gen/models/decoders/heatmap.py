"""A map for each keypoint of one object, whose peak is the point."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, with_rank
from preproc_gen.models.recognition.maps import in_proportion
from preproc_gen.runtime.postprocessors.points import HeatmapPostprocessor
from preproc_gen.spec.network import Network, Port


class Heatmap(Decoder):
    kind = "points"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        maps = with_rank(outputs, 4, "float")
        return {"maps": maps[0]} if len(maps) == 1 else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """A segmenter's output has the same shape."""
        return "heatmap" in evidence.family

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        fits = in_proportion(roles["maps"].shape[2:], evidence.canvas)
        return None if fits else "its maps do not have the canvas's proportions"

    def postprocessor(self, network: Network) -> HeatmapPostprocessor:
        return HeatmapPostprocessor()


DECODER = Heatmap()
