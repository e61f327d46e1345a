"""This module describes the result that is the keypoints of one object."""

from preproc_gen.models.result_kinds.kind import ResultKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.network import Network


class Points(ResultKind):
    """Declares the tensor of keypoints, each with x, y and a score."""

    name = "points"
    works_on_regions = True

    def outputs(self, network: Network) -> list[Signature]:
        """Return the tensor of one object's keypoints."""
        return [Signature(tensors.KEYPOINTS, "float32", (-1, 3))]
