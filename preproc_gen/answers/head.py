"""What a kind of answer declares: its recognition, tensors, settings, checks and display.

Its decoders run in the server, so they are in model_repo_templates/postprocess/decoding.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from model_repo_templates.postprocess.decoding import load_decoder
from model_repo_templates.postprocess.decoding.decoder import Decoder, Tensors
from preproc_gen.client import Client
from preproc_gen.client.contract import Option
from preproc_gen.errors import InputError
from preproc_gen.network import NetworkFile
from preproc_gen.spec.model import Network, Spec
from preproc_gen.tensors import Signature

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Agreement:
    """Counts of what two answers have, or have not, in common."""

    matched: int
    unmatched: int

    @classmethod
    def of(cls, expected: np.ndarray, actual: np.ndarray, leeway: float) -> "Agreement":
        """One array, which may differ by that share of its length."""
        norm = np.linalg.norm
        same = expected.shape == actual.shape and bool(
            norm(expected - actual) <= leeway * norm(expected)
        )
        return cls(int(same), int(not same))


def decoder_of(network: Network) -> Decoder:
    return load_decoder(str(network.decoder)).configured(network.model_dump())


class Head:
    # Its name in a decoder's `head` and in the contract.
    name: str
    # Whether `infer` can filter it by score and save it for COCO, and whether it can draw it.
    locates = draws = False
    names_classes = False
    # Whether its results are so large that the SDK should ask for one at a time.
    bulky = False
    # What `infer --npy` saves: "rows" of one array, a file for "each" image, or nothing.
    saves: str | None = None
    # The keys under `model` that its decoders read.
    keys: tuple[str, ...] = ()

    def settled(
        self, spec: Spec, network: Network, decoder: Decoder, file: NetworkFile
    ) -> tuple[dict[str, Any], list[str]]:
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

    def settings(self, network: Network) -> dict[str, Any]:
        """What its decoders are given in the server."""
        content = network.model_dump(mode="json")
        return {key: content.get(key, getattr(network, key)) for key in ("decoder", *self.keys)}

    def options(self, network: Network, decoder: Decoder) -> dict[str, Option]:
        """The `inputs` that this decoder honours, for the contract."""
        return {}

    def lenient_request(self, network: Network, leeway: float) -> dict[str, float]:
        """Values for `inputs` under which scores that are `leeway` too low still show."""
        return {}

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        """Scores may differ by `leeway`, and those below `floor` were cut from both answers."""
        raise NotImplementedError

    def results(
        self, client: Client, files: Sequence[Path], options: Mapping[str, Any]
    ) -> Iterator:
        """The SDK's result for each file, or an ImageError."""
        raise NotImplementedError

    def as_json(self, result: Any) -> dict[str, Any]:
        raise NotImplementedError

    def as_text(self, result: Any) -> list[str]:
        raise NotImplementedError

    def above(self, result: Any, threshold: float) -> Any:
        """The part of a result that scores above the threshold."""
        raise NotImplementedError

    def array(self, result: Any) -> np.ndarray:
        raise NotImplementedError

    def draw(self, rgb: np.ndarray, result: Any, font: Path) -> "Image":
        raise InputError(f"There is no way to draw {self.name}.")


def ranked_json(result: Any) -> dict[str, Any]:
    scores = result.scores.astype(float).round(5).tolist()
    return {"scores": scores, "classes": result.classes.tolist(), "labels": result.labels}
