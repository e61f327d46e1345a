"""What an engine provides. Nothing outside its folder knows how it works."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.step import Step
from preproc_gen.spec.model import Spec

# Gives a file of the preprocessing model, by its path inside that model's folder.
Reader = Callable[[str], bytes]


@dataclass(frozen=True)
class Executed:
    """What really ran."""

    backend: str
    device: str
    # None where the server does not tell.
    dali_version: str | None
    # None under the Python engine.
    target_dali_version: str | None
    cpu_twin: bool = False
    server_version: str | None = None


class Engine(Protocol):
    def describe(self, spec: Spec) -> str:
        """Such as "DALI 2.1.1"."""

    def hints(self, spec: Spec) -> list[str]:
        """How this spec could run faster."""

    def loads_in(self, spec: Spec, tag: str) -> bool:
        """Whether its model, written for the spec's container, loads in that one."""

    def serving(self, spec: Spec) -> dict[str, object]:
        """Values for the keys under `serving` that the spec leaves open, or may not choose."""

    def lacks(self, spec: Spec) -> str | None:
        """Why it cannot serve this spec, as a sentence without its full stop."""

    def requirements(self) -> list[str]:
        """The pinned packages that its model needs beyond NVIDIA's stock image."""

    def step(self, spec: Spec) -> Step:
        """The model that makes the pixels, with the tensors of spec/signatures.py."""

    def executed_here(self, spec: Spec) -> Executed: ...

    def cpu_twin(self, path: str, data: bytes) -> bytes:
        """One of those files, changed to do the same without a GPU."""

    def known_faults(self, spec: Spec, read: Reader) -> list[str]:
        """What is known to be wrong with a model that was generated earlier.

        Without its files, the model is taken to be the first release's.
        """

    def warnings(self, config: pb.ModelConfig) -> list[str]:
        """Where a model with this config, generated or not, would fail to serve."""

    def versions(self, spec: Spec) -> dict[str, str]:
        """For the manifest."""
