"""What every decoder provides: how its outputs are recognised, and what reads them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from preproc_gen.models.network_file import Metadata
from preproc_gen.runtime.postprocessors.base import Outputs, Postprocessor
from preproc_gen.spec.network import Network, Port

Roles = dict[str, Port]


@dataclass(frozen=True)
class Evidence:
    """What is known of a network when its decoder is chosen."""

    inputs: Sequence[Port]
    # With the shapes that the probes gave, where the network could be run.
    outputs: Sequence[Port]
    canvas: tuple[int, int]
    operators: Sequence[str] = ()
    # The operator that computes each output, not counting reshaping, rounding and constants.
    producers: Mapping[str, str] = field(default_factory=dict)
    # Empty unless Ultralytics exported it.
    ultralytics: Metadata = field(default_factory=dict)
    # The decoders of the family that the preset or the imported settings name.
    family: Sequence[str] = ()
    label_count: int = 0
    crops: bool = False
    channels_last: bool = False
    # The keys under `model` that were set before it was run.
    told: Collection[str] = ()


class Decoder:
    """Its file's docstring says what it reads, and `generate` prints that.

    `samples` are the outputs by role for each probe image. A TensorRT plan has none.
    """

    # The kind of answer that it gives.
    kind: str
    # Its `task` in Ultralytics' metadata.
    task: str | None = None
    # Whether the network picks its own rows, so that no NMS follows and their order may vary.
    model_selects = False
    # False where the outputs' first axis counts detections.
    batch_axis = True
    # Whether its reader needs more than the numpy of NVIDIA's image.
    needs_opencv = False
    # Spec keys that follow from the network being of this kind, unless something says otherwise.
    implies: ClassVar[Mapping[str, object]] = {}

    # Keys under `model` whose usual values are others for this family.
    defaults: ClassVar[Mapping[str, object]] = {}

    def configured(self, network: Network) -> "Decoder":
        """For a decoder whose reading depends on keys under `model`."""
        return self

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """The outputs that it reads, by the part that each plays; None if they are not there."""
        raise NotImplementedError

    def share(self, outputs: Outputs, index: int) -> Outputs:
        """What one image of a batch has of the outputs."""
        return {role: values[index] for role, values in outputs.items()}

    def is_named_by(self, evidence: Evidence) -> bool:
        """Whether the exporter's metadata says that this is the decoder."""
        return False

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Whether the shapes are those that its family has."""
        return True

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        """Why the network's tensors rule it out, even when it is asked for."""
        return None

    def measured(self, samples: Sequence[Outputs], evidence: Evidence) -> dict[str, object]:
        """The keys under `model` that the values show."""
        return {}

    def contradiction(self, outputs: Outputs) -> str | None:
        """Why one image's values rule it out, even when it is asked for."""
        return None

    def doubt(self, roles: Roles, samples: Sequence[Outputs], evidence: Evidence) -> str | None:
        """Why not to choose it unasked, although nothing rules it out."""
        return None

    def class_count(self, roles: Roles) -> int | None:
        """How many classes the outputs score, where their shape tells."""
        return None

    def postprocessor(self, network: Network) -> Postprocessor:
        """What reads its outputs, in Triton or here."""
        raise NotImplementedError


def with_rank(outputs: Sequence[Port], rank: int, kind: str = "") -> list[Port]:
    return [port for port in outputs if len(port.shape) == rank and port.dtype.startswith(kind)]


def less(length: int, others: int) -> int | None:
    return None if length == -1 else length - others
