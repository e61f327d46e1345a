"""The best classes of the whole image."""

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import ResultKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import WarningNote
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


class Classes(ResultKind):
    name = "classes"
    keys = ("top_k", "softmax", "multi_label", "labels")
    names_classes = in_regions = True

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        (port,) = (decoder.roles(network.outputs) or {}).values()
        is_named = network.labels or "logit" in port.name or port.shape[-1] >= 1000
        is_asked_for = spec.model and spec.model.decoder
        if is_named or is_asked_for or not network.softmax:
            return {}, []
        warning = WarningNote(
            f"'{port.name}' is read as logits on the preset's word alone. If its values "
            "are measurements, such as an age or a position, add --decoder none."
        )
        return {}, [warning]

    def outputs(self, network: Network) -> list[Signature]:
        return [
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CLASSES, "int32", (-1,)),
            Signature(tensors.LABELS, "object", (-1,)),
        ]
