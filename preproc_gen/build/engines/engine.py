"""This module defines the interface of an engine, the library that does the preprocessing.

Other packages use an engine only through this interface.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tritonclient.grpc import model_config_pb2 as pb

from preproc_gen.build.step import Step
from preproc_gen.spec.model import Spec

# A function that returns a file of the preprocessing model, by its path in that model's folder.
ReadFile = Callable[[str], bytes]


@dataclass(frozen=True)
class Executed:
    """Describes the software and the device on which the preprocessing actually ran."""

    backend: str
    device: str
    # None if the server does not report it.
    dali_version: str | None
    # The version that the graph was written for, or None under the Python engine.
    target_dali_version: str | None
    # Whether a GPU graph ran with all its operators moved to the CPU.
    cpu_twin: bool = False
    server_version: str | None = None


class Engine(Protocol):
    """Builds the Triton model that turns images into the network's input."""

    def describe(self, spec: Spec) -> str:
        """Return the engine's name for the summary of `generate`, such as "DALI 2.1.1"."""

    def hints(self, spec: Spec) -> list[str]:
        """Return advice on how this spec could run faster."""

    def loads_in(self, spec: Spec, tag: str) -> bool:
        """Return whether the model for this spec also loads in the Triton image with this tag."""

    def serving(self, spec: Spec) -> dict[str, object]:
        """Return the engine's defaults for unset `serving` keys, and values that it requires."""

    def unsupported_reason(self, spec: Spec) -> str | None:
        """Return why the engine cannot serve this spec, without a full stop, or None if it can."""

    def requirements(self) -> list[str]:
        """Return the pinned packages that the engine needs and NVIDIA's image lacks."""

    def step(self, spec: Spec) -> Step:
        """Return the preprocessing model, with the tensors that spec/signatures.py defines."""

    def executed_here(self, spec: Spec) -> Executed:
        """Describe what runs when this spec is preprocessed in this process."""

    def cpu_twin(self, path: str, data: bytes) -> bytes:
        """Return one of the model's files, changed so that it does the same work without a GPU."""

    def known_faults(self, spec: Spec, read: ReadFile) -> list[str]:
        """Return the known bugs of a model that an earlier release generated."""

    def warnings(self, config: pb.ModelConfig) -> list[str]:
        """Return the conditions under which a model with this config would fail to serve."""

    def versions(self, spec: Spec) -> dict[str, str]:
        """Return the versions of the engine's libraries, for the manifest."""
