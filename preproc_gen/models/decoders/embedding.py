"""A vector of features: a pooled output, or else the first of a transformer's tokens."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, with_rank
from preproc_gen.models.recognition.vectors import (
    looks_like_features,
    scores_already,
)
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.vectors import VectorPostprocessor
from preproc_gen.spec.network import Network, Port


class Embedding(Decoder):
    kind = "vectors"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        rows = with_rank(outputs, 2, "float")
        rows = [port for port in rows if "embed" in port.name] or rows
        tokens = [port for port in with_rank(outputs, 3, "float") if "hidden" in port.name]
        pooled = [port for port in with_rank(outputs, 4, "float") if port.shape[2:] == (1, 1)]
        found = rows or pooled or tokens
        return {"features": found[0]} if len(found) == 1 else None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        port = roles["features"]
        if len(port.shape) == 3:
            patches = port.shape[1] - 1
            grids = [
                (evidence.canvas[0] // side) * (evidence.canvas[1] // side)
                for side in (8, 14, 16, 32)
            ]
            return (
                None if patches in grids else "nothing shows that its first token is a class token"
            )
        rows = [each["features"].ravel() for each in samples]
        if len(port.shape) == 4:
            return None if "pool" in port.name or "embed" in port.name else "it may be class scores"
        told = (
            "embedding" in evidence.family and not evidence.label_count and "logit" not in port.name
        )
        if looks_like_features(port, rows, evidence) or (
            told and not scores_already(port, rows, evidence)
        ):
            return None
        return "it may be class scores"

    def postprocessor(self, network: Network) -> VectorPostprocessor:
        return VectorPostprocessor()


DECODER = Embedding()
