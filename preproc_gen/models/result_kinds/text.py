"""Lines of text, each with its score and its corners."""

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import ResultKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


class Lines(ResultKind):
    name = "text"
    in_regions = True
    keys = ("labels", "softmax", "score_threshold")

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        own = file.metadata.get("character")
        labels = network.labels or (
            tuple(own.strip("\n").split("\n")) if isinstance(own, str) else ()
        )
        if not labels:
            raise InputError(
                f"{file.path.name} holds no dictionary. Give its characters with --labels, or as "
                "model.labels: a file with one on each line."
            )
        count = decoder.class_count(decoder.roles(network.outputs) or {})
        if count and count - len(labels) not in (1, 2):
            raise InputError(
                f"The dictionary has {len(labels)} characters, but {file.path.name} scores "
                f"{count} classes. It must have one for each, less the blank and perhaps a space."
            )
        return {"labels": labels}, []

    def outputs(self, network: Network) -> list[Signature]:
        return [
            Signature(tensors.TEXTS, "object", (-1,)),
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CORNERS, "float32", (-1, 4, 2)),
            Signature(tensors.COUNT, "int32", (1,)),
            Signature(tensors.TRUNCATED, "bool", (1,)),
        ]
