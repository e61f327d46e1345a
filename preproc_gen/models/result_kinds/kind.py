"""What a kind of answer declares: its recognition, tensors, settings, checks and display.

What reads it in the server, with its own settings, is in runtime/readers.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from preproc_gen.client import Classification, Detections
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.models.network_file import NetworkFile
from preproc_gen.models.recognition.decoder import Decoder
from preproc_gen.protocol.contract import Option
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.tensors import Signature
from preproc_gen.runtime.operation import Tensors
from preproc_gen.runtime.readers.reader import Reader
from preproc_gen.spec.model import Spec
from preproc_gen.spec.network import Network

if TYPE_CHECKING:
    from PIL.Image import Image


Result = TypeVar("Result")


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


def decoder_module(name: str) -> ModuleType:
    return import_module(f"preproc_gen.models.decoders.{name}")


def decoder_of(network: Network) -> Decoder:
    return decoder_module(str(network.decoder)).DECODER.configured(network)


def reader_of(network: Network) -> Reader:
    return decoder_of(network).reader(network)


class AnswerKind(Generic[Result]):
    # Its name in a decoder's `kind` and in the contract.
    name: str
    # Whether `infer` can filter it by score and save it for COCO, and whether it can draw it.
    locates = draws = False
    names_classes = False
    # Whether a later stage may give it.
    in_regions = False
    # Whether its results are so large that the SDK should ask for one at a time.
    bulky = False
    # What `infer --npy` saves: "rows" of one array, a file for "each" image, or nothing.
    saves: str | None = None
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

    def lenient_request(self, network: Network, leeway: float) -> dict[str, float]:
        """Values for `inputs` under which scores that are `leeway` too low still show."""
        return {}

    def agreement(
        self, expected: Tensors, actual: Tensors, floor: float, leeway: float
    ) -> Agreement:
        """Scores may differ by `leeway`, and those below `floor` were cut from both answers."""
        raise NotImplementedError

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[Result]:
        """The SDK's, for its results."""
        raise NotImplementedError

    def as_json(self, result: Result) -> dict[str, object]:
        raise NotImplementedError

    def as_text(self, result: Result) -> list[str]:
        raise NotImplementedError

    def above(self, result: Result, threshold: float) -> Result:
        """The part of a result that scores above the threshold."""
        raise NotImplementedError

    def array(self, result: Result) -> np.ndarray:
        raise NotImplementedError

    def draw(self, rgb: np.ndarray, result: Result, font: Path) -> "Image":
        raise InputError(f"There is no way to draw {self.name}.")


def ranked_json(result: Classification | Detections) -> dict[str, object]:
    scores = result.scores.astype(float).round(5).tolist()
    return {"scores": scores, "classes": result.classes.tolist(), "labels": result.labels}
