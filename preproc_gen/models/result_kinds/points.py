"""The keypoints of one object."""

from preproc_gen.models.result_kinds.kind import ResultKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.network import Network


class Points(ResultKind):
    name = "points"
    in_regions = True

    def outputs(self, network: Network) -> list[Signature]:
        return [Signature(tensors.KEYPOINTS, "float32", (-1, 3))]
