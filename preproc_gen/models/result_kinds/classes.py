"""This module declares the result of a classifier: the best classes of the whole image."""

from preproc_gen.models.result_kinds.kind import ResultKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.network import Network


class Classes(ResultKind):
    """Declares the tensors and the settings of a classification."""

    name = "classes"
    keys = ("top_k", "softmax", "multi_label", "labels")
    has_class_names = works_on_regions = True

    def outputs(self, network: Network) -> list[Signature]:
        """Return the tensors of one image's best classes."""
        return [
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CLASSES, "int32", (-1,)),
            Signature(tensors.LABELS, "object", (-1,)),
        ]
