"""What every decoder provides: how its outputs are recognised, and how they are read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from .geometry import Geometry


class Port(Protocol):
    """An input or output of the network. `shape` includes the batch axis."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...


Roles = dict[str, Port]
Tensors = Mapping[str, np.ndarray]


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
    ultralytics: Mapping[str, Any] = field(default_factory=dict)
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
    head: str
    # Its `task` in Ultralytics' metadata.
    task: str | None = None
    # Whether the network picks its own rows, so that no NMS follows and their order may vary.
    model_selects = False
    # False where the outputs' first axis counts detections.
    batch_axis = True
    # Spec keys that follow from the network being of this kind, unless something says otherwise.
    implies: ClassVar[Mapping[str, Any]] = {}

    def configured(self, settings: Mapping[str, Any]) -> "Decoder":
        """For a decoder whose reading depends on keys under `model`."""
        return self

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """The outputs that it reads, by the part that each plays; None if they are not there."""
        raise NotImplementedError

    def share(self, outputs: Tensors, index: int) -> Tensors:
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

    def measured(self, samples: Sequence[Tensors], evidence: Evidence) -> dict[str, Any]:
        """The keys under `model` that the values show."""
        return {}

    def contradiction(self, outputs: Tensors) -> str | None:
        """Why one image's values rule it out, even when it is asked for."""
        return None

    def doubt(self, roles: Roles, samples: Sequence[Tensors], evidence: Evidence) -> str | None:
        """Why not to choose it unasked, although nothing rules it out."""
        return None

    def class_count(self, roles: Roles) -> int | None:
        """How many classes the outputs score, where their shape tells."""
        return None

    def answer(
        self,
        outputs: Tensors,
        geometry: Geometry,
        settings: Mapping[str, Any],
        requested: Mapping[str, float],
    ) -> dict[str, np.ndarray]:
        """One image's tensors, from its outputs by role. `requested` overrides `settings`."""
        raise NotImplementedError


def with_rank(outputs: Sequence[Port], rank: int, kind: str = "") -> list[Port]:
    return [port for port in outputs if len(port.shape) == rank and port.dtype.startswith(kind)]


def less(length: int, others: int) -> int | None:
    return None if length == -1 else length - others


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def are_chances(values: np.ndarray) -> bool:
    # Quantised and half-precision networks overshoot a little.
    return bool(values.min(initial=0) >= -0.02 and values.max(initial=0) <= 1.02)


def are_whole(values: np.ndarray) -> bool:
    return not np.any(values % 1)


class ModelFault(ValueError):
    """The request was good, and the network's answer is not."""

    outcome = "failed"


def refuse_unless(finite: object) -> None:
    if not finite:
        raise ModelFault(
            "image refused: the model answered with NaN or infinity; check its weights, its "
            "precision and the preset"
        )


def labels_of(classes: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    names = names or ()
    labels = [names[number] if 0 <= number < len(names) else str(number) for number in classes]
    return np.array([label.encode() for label in labels], object)
