"""This module describes the result that is one vector of features for each image."""

from preproc_gen.models.result_kinds.kind import ResultKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.network import Network


class Vectors(ResultKind):
    """Declares the tensor of an embedding."""

    name = "vectors"
    works_on_regions = True

    def outputs(self, network: Network) -> list[Signature]:
        """Return the tensor of one image's vector."""
        return [Signature(tensors.VECTOR, "float32", (-1,))]
