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
    has_class_names = has_large_results = True
    keys = ("softmax", "multi_label", "channels_last")

    def derive_settings(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        """Return no settings, and a note on how a multi-label map becomes one class per pixel."""
        if not network.multi_label:
            return {}, []
        note = (
            "Each class has an independent probability. A pixel gets the most probable class if "
            "that is over 0.5, and otherwise -1. Where classes overlap, the others are left out."
        )
        return {}, [note]

    def outputs(self, network: Network) -> list[Signature]:
        """Return the tensor that has a class number for each pixel."""
        return [Signature(tensors.CLASS_MAP, "int16", (-1, -1))]


class Depths(ResultKind):
    """Declares the tensor and the settings of a depth map."""

    name = "depth"
    has_large_results = True
    keys = ("channels_last",)

    def outputs(self, network: Network) -> list[Signature]:
        """Return the tensor that has a value for each pixel."""
        return [Signature(tensors.DEPTH_MAP, "float32", (-1, -1))]
