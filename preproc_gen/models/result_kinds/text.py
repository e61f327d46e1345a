"""This module declares the result of a text recogniser: lines, each with a score and corners."""

from preproc_gen.models.dictionaries import find_blank, without_numbers
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.models.result_kinds.kind import ResultKind
from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network


class Lines(ResultKind):
    """Describes the settings and the tensors of recognised text."""

    name = "text"
    works_on_regions = True
    keys = ("labels", "blank", "softmax", "score_threshold")

    def derive_settings(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, object], list[str]]:
        """Return the dictionary and the blank's class, and notes. Raises InputError."""
        assert spec.model
        dictionary = without_numbers(network.labels or _dictionary_in(file))
        class_count = decoder.class_count(decoder.roles(network.outputs) or {})
        # `spec` is from before the network was run, and `network` has what the probes showed.
        explicit, observed = spec.model.blank, network.blank
        is_paddleocr = spec.preset == "paddleocr" or "character" in file.metadata
        blank = find_blank(dictionary, class_count, explicit, observed, file.path.name)
        # A first entry such as "<blank>" names the blank. An ordinary character says nothing.
        is_guess = observed is None and blank == 0 and len(dictionary[0]) == 1
        if is_guess and not is_paddleocr:
            raise InputError(
                f"Could not tell which class of {file.path.name} is the CTC blank. Set "
                "model.blank to 0 if it is the first class, as in PyTorch and PaddleOCR, or to "
                "-1 if it is the last, as in TensorFlow."
            )
        notes = [f"The CTC blank is class {blank} (model.blank)."] if blank else []
        return {"labels": dictionary, "blank": blank}, notes

    def outputs(self, network: Network) -> list[Signature]:
        """Return the tensors of one image's lines."""
        return [
            Signature(tensors.TEXTS, "object", (-1,)),
            Signature(tensors.SCORES, "float32", (-1,)),
            Signature(tensors.CORNERS, "float32", (-1, 4, 2)),
            Signature(tensors.COUNT, "int32", (1,)),
            Signature(tensors.TRUNCATED, "bool", (1,)),
        ]


def _dictionary_in(file: NetworkFile) -> list[str]:
    """Return the dictionary that RapidOCR's exports hold in their metadata."""
    characters = file.metadata.get("character")
    if not isinstance(characters, str) or not characters.strip("\n"):
        raise InputError(
            f"{file.path.name} holds no dictionary. Give a file with one character on each line "
            "as --labels, or as model.labels."
        )
    return characters.strip("\n").split("\n")
