"""What an engine provides. Nothing outside its folder knows how it works."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.spec.model import Spec

# Gives a file of the preprocessing model, by its path inside that model's folder.
Reader = Callable[[str], bytes]


class Preprocessor(Protocol):
    """A preprocessing model that runs in this process."""

    description: str
    device: str

    @property
    def version(self) -> str | None:
        """Of the DALI that runs it, if one does."""

    def run(self, inputs: Mapping[str, Sequence[np.ndarray]]) -> list[dict[str, np.ndarray]]:
        """Each image's outputs, from one batch. Raises RuntimeError, and stays usable."""


class Engine(Protocol):
    def lacks(self, spec: Spec) -> str | None:
        """Why it cannot serve this spec, as a sentence without its full stop."""

    def requirements(self) -> list[str]:
        """The pinned packages that its model needs beyond NVIDIA's stock image."""

    def config(self, spec: Spec) -> pb.ModelConfig:
        """The config of the model that makes the pixels, with the tensors of spec/signatures.py."""

    def files(self, spec: Spec) -> dict[str, bytes]:
        """Its other files, by their paths inside its folder."""

    def open(self, spec: Spec, read: Reader) -> Preprocessor: ...

    def cpu_twin(self, path: str, data: bytes) -> bytes:
        """One of those files, changed to do the same without a GPU."""

    def known_faults(self, spec: Spec, read: Reader | None) -> list[str]:
        """What is known to be wrong with a model that was generated earlier.

        Without its files, the model is taken to be the first release's.
        """

    def warnings(self, config: pb.ModelConfig) -> list[str]:
        """Where a model with this config, generated or not, would fail to serve."""

    def versions(self, spec: Spec) -> dict[str, str]:
        """For the manifest."""
