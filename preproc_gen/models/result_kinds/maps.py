"""This module describes results that have a class or a depth for each pixel of the source."""

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import ResultKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


class Segments(ResultKind):
    """Declares the tensor and the settings of a class map."""

    name = "segments"
    names_classes = bulky = True
    keys = ("softmax", "multi_label", "channels_last")

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        note = (
            "Each class has an independent probability. A pixel gets the most probable class if "
            "that is over 0.5, and otherwise -1. Where classes overlap, the others are left out."
        )
        return {}, [note] if network.multi_label else []

    def outputs(self, network: Network) -> list[Signature]:
        return [Signature(tensors.CLASS_MAP, "int16", (-1, -1))]


class Depths(ResultKind):
    """Declares the tensor and the settings of a depth map."""

    name = "depth"
    bulky = True
    keys = ("channels_last",)

    def outputs(self, network: Network) -> list[Signature]:
        return [Signature(tensors.DEPTH_MAP, "float32", (-1, -1))]
