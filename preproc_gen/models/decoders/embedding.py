"""This module recognises a backbone that returns a vector of features."""

from collections.abc import Sequence

from preproc_gen.models.recognition.decoder import Decoder, Evidence, Roles, with_rank
from preproc_gen.models.recognition.vectors import holds_probabilities, looks_like_features
from preproc_gen.runtime.postprocessors.base import Outputs
from preproc_gen.runtime.postprocessors.vectors import VectorPostprocessor
from preproc_gen.spec.network import Network, Port

_PATCH_SIZES = (8, 14, 16, 32)


class Embedding(Decoder):
    """Decodes a pooled output, or else the class token of a transformer."""

    kind = "vectors"

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """Return the output that is most likely to be the vector, or None if several tie."""
        rows = with_rank(outputs, 2, "float")
        named_rows = [port for port in rows if "embed" in port.name]
        pooled_maps = [port for port in with_rank(outputs, 4, "float") if port.shape[2:] == (1, 1)]
        tokens = [port for port in with_rank(outputs, 3, "float") if "hidden" in port.name]
        best = named_rows or rows or pooled_maps or tokens
        return {"features": best[0]} if len(best) == 1 else None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Return a reason if the output may hold class scores, or may lack a class token."""
        port = roles["features"]
        if len(port.shape) == 3:
            height, width = evidence.canvas
            patch_counts = [(height // side) * (width // side) for side in _PATCH_SIZES]
            # A class token makes the sequence one longer than the number of patches.
            if port.shape[1] - 1 in patch_counts:
                return None
            return "nothing shows that the first token is a class token"
        if len(port.shape) == 4:
            is_features = "pool" in port.name or "embed" in port.name
        else:
            rows = [outputs["features"] for outputs in samples]
            may_be_classes = (
                evidence.label_count
                or "logit" in port.name
                or holds_probabilities(port, rows, evidence)
            )
            is_expected = "embedding" in evidence.family and not may_be_classes
            is_features = is_expected or looks_like_features(port, rows, evidence)
        return None if is_features else "the output may be class scores"

    def postprocessor(self, network: Network) -> VectorPostprocessor:
        """Return the postprocessor that extracts each image's vector."""
        return VectorPostprocessor()
