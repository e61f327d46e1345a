"""What a kind of answer declares: its recognition, tensors, settings, checks and display.

What reads it in the server, with its own settings, is in runtime/readers.
"""

from collections.abc import Collection
from importlib import import_module
from types import ModuleType

from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.protocol.contract import Option
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.postprocessors.base import Postprocessor
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


def decoder_module(name: str) -> ModuleType:
    return import_module(f"preproc_gen.models.decoders.{name}")


def decoder_of(network: Network) -> Decoder:
    return decoder_module(str(network.decoder)).DECODER.configured(network)


def postprocessor_of(network: Network) -> Postprocessor:
    return decoder_of(network).postprocessor(network)


class ResultKind:
    # Its name in a decoder's `kind` and in the contract.
    name: str
    # Whether the result has boxes.
    locates = False
    names_classes = False
    # Whether a later stage may give it.
    in_regions = False
    # Whether its results are so large that the SDK should ask for one at a time.
    bulky = False
    # The keys under `model` that its decoders read.
    keys: tuple[str, ...] = ()

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        """The keys under `model` that follow from the file, and notes for the user."""
        return {}, []

    def ignored_keys(self, decoder: Decoder) -> Collection[str]:
        """Keys that this decoder cannot honour, so that setting them is a mistake."""
        return ()

    def inputs(self) -> list[Signature]:
        """What a request may add to its image."""
        return []

    def outputs(self, network: Network) -> list[Signature]:
        return []

    def options(self, network: Network, decoder: Decoder) -> dict[str, Option]:
        """The `inputs` that this decoder honours, for the contract."""
        return {}
