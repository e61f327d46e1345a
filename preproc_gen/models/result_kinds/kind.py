"""This module defines what a kind of result declares: its tensors and its settings.

The code that computes each kind in the server is in runtime/postprocessors.
"""

from collections.abc import Collection

from preproc_gen.models.decoders.catalog import DECODERS
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.protocol.contract import Option
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.postprocessors.base import Postprocessor
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


def decoder_of(network: Network) -> Decoder:
    """Return the network's decoder, configured with the network's settings."""
    return DECODERS[str(network.decoder)].configured(network)


def postprocessor_of(network: Network) -> Postprocessor:
    """Return the object that turns the network's outputs into results."""
    return decoder_of(network).postprocessor(network)


class ResultKind:
    """Declares one kind of result, such as boxes or classes. Several decoders may produce it."""

    # Its name in a decoder's `kind` and in the contract.
    name: str
    # Whether the result has boxes.
    has_boxes = False
    # Whether the result has class names.
    has_class_names = False
    # Whether a later stage can produce it for each region of an image.
    works_on_regions = False
    # Whether the results are so large that the SDK should send one image in each request.
    has_large_results = False
    # The spec keys under `model` that the decoders of this kind read.
    keys: tuple[str, ...] = ()

    def derive_settings(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        """Return the keys under `model` that follow from the file, and notes for the user."""
        return {}, []

    def ignored_keys(self, decoder: Decoder) -> Collection[str]:
        """Return the keys that have no effect with this decoder, so that setting one is refused."""
        return ()

    def inputs(self) -> list[Signature]:
        """Return the optional tensors that a request may send beside its image."""
        return []

    def outputs(self, network: Network) -> list[Signature]:
        """Return the tensors of one image's result."""
        return []

    def options(self, network: Network, decoder: Decoder) -> dict[str, Option]:
        """Return those of the `inputs` that this decoder uses, as the contract lists them."""
        return {}
