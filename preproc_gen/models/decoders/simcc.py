"""RTMPose: for each keypoint of one object, a vector of scores along x and one along y."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, with_rank
from preproc_gen.models.recognition.maps import in_proportion
from preproc_gen.runtime.postprocessors.points import SimccPostprocessor
from preproc_gen.spec.network import Network, Port


class Simcc(Decoder):
    kind = "points"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        vectors = with_rank(outputs, 3, "float")
        if len(vectors) != 2 or vectors[0].shape[1] != vectors[1].shape[1]:
            return None
        # By their names where those tell, and else in MMPose's order.
        x, y = sorted(vectors, key=lambda port: port.name.lower().endswith("y"))
        return {"x": x, "y": y}

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        return "simcc" in evidence.family

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        fits = in_proportion((roles["y"].shape[2], roles["x"].shape[2]), evidence.canvas)
        return None if fits else "its two vectors do not have the canvas's proportions"

    def postprocessor(self, network: Network) -> SimccPostprocessor:
        return SimccPostprocessor()


DECODER = Simcc()
