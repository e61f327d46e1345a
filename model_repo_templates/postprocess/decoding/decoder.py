"""What every decoder provides: how its outputs are recognised, and how they are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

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
    outputs: Sequence[Port]
    canvas: tuple[int, int]
    operators: Sequence[str] = ()
    # Empty unless Ultralytics exported it.
    ultralytics: Mapping[str, Any] = field(default_factory=dict)
    # The decoders of the family that the preset or the imported settings name.
    family: Sequence[str] = ()
    has_labels: bool = False


class Decoder:
    # The kind of answer that it gives.
    head: str
    # Whether the same network may order its rows differently on another machine.
    model_selects = False

    def roles(self, outputs: Sequence[Port]) -> Roles | None:
        """The outputs that it reads, by the part that each plays; None if they are not there."""
        raise NotImplementedError

    def is_named_by(self, evidence: Evidence) -> bool:
        """Whether the exporter's metadata says that this is the decoder."""
        return False

    def is_likely(self, roles: Roles, evidence: Evidence) -> bool:
        """Whether to choose it unasked, when its roles are there."""
        return True

    def objection(self, roles: Roles, evidence: Evidence) -> str | None:
        """Why it cannot be used even when asked for."""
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


def refuse_unless(finite: object) -> None:
    if not finite:
        raise ValueError(
            "image refused: the model answered with NaN or infinity; check its weights, its "
            "precision and the preset"
        )


def labels_of(classes: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    names = names or ()
    labels = [names[number] if 0 <= number < len(names) else str(number) for number in classes]
    return np.array([label.encode() for label in labels], object)
