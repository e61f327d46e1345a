"""This module recognises the networks that find the keypoints of a single object.

Their outputs have the same shapes as other networks', so they are chosen only by name or by preset.
"""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, with_rank
from preproc_gen.models.recognition.maps import has_aspect_ratio_of
from preproc_gen.runtime.postprocessors.points import HeatmapPostprocessor, SimccPostprocessor
from preproc_gen.spec.network import Network, Port


class Heatmap(Decoder):
    """Decodes one map for each keypoint."""

    kind = "points"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the only float output of rank 4, or None if there is not exactly one."""
        maps = with_rank(outputs, 4, "float")
        return {"maps": maps[0]} if len(maps) == 1 else None

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the preset names this decoder."""
        return "heatmap" in evidence.family

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return a reason if the maps do not have the canvas's aspect ratio."""
        if not has_aspect_ratio_of(roles["maps"].shape[2:], evidence.canvas):
            return "the maps do not have the aspect ratio of the model's input"
        return None

    def postprocessor(self, network: Network) -> HeatmapPostprocessor:
        """Return the postprocessor that finds the peak of each map."""
        return HeatmapPostprocessor()


class Simcc(Decoder):
    """Decodes a vector of scores along x and another along y, for each keypoint."""

    kind = "points"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the scores along x and along y, or None if the network has no such pair."""
        vectors = with_rank(outputs, 3, "float")
        if len(vectors) != 2 or vectors[0].shape[1] != vectors[1].shape[1]:
            return None
        # MMPose returns x first. A name that ends in "y" overrides that order.
        along_x, along_y = sorted(vectors, key=lambda port: port.name.lower().endswith("y"))
        return {"x": along_x, "y": along_y}

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Return whether the preset names this decoder."""
        return "simcc" in evidence.family

    def shape_problem(self, roles: Roles, evidence: Evidence) -> str | None:
        """Return a reason if the lengths along y and x do not have the canvas's aspect ratio."""
        if not has_aspect_ratio_of((roles["y"].shape[2], roles["x"].shape[2]), evidence.canvas):
            return "the lengths of the two vectors do not have the aspect ratio of the input"
        return None

    def postprocessor(self, network: Network) -> SimccPostprocessor:
        """Return the postprocessor that finds each keypoint's peak along both axes."""
        return SimccPostprocessor()
