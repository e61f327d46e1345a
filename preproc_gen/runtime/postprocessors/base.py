"""What the readers of all kinds of answer share."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..operation import ModelFault, Tensors
from .geometry import Geometry

# A network's outputs, by the part that each plays.
Outputs = Mapping[str, np.ndarray]


class Postprocessor:
    def share(self, outputs: Outputs, index: int) -> Outputs:
        """What one image of a batch has of the outputs."""
        return {role: values[index] for role, values in outputs.items()}

    def answer(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """One image's tensors, from its share. Raises ValueError where there is no right answer."""
        raise NotImplementedError

    def for_request(self, options: Mapping[str, float]) -> "Postprocessor":
        """With the values that a request gives in place of its own."""
        return self

    def read(self, outputs: Outputs, index: int, geometry: np.ndarray) -> Tensors:
        """The answer for one image of a batch."""
        share = as_float32(self.share(outputs, index))
        with np.errstate(all="ignore"):
            return self.answer(share, Geometry(*geometry[:8].tolist()))


def as_float32(outputs: Outputs) -> Tensors:
    """Half precision overflows on the area of a box."""
    return {role: np.asarray(values, np.float32) for role, values in outputs.items()}


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def are_probabilities(values: np.ndarray) -> bool:
    # Quantised and half-precision networks overshoot a little.
    return bool(values.min(initial=0) >= -0.02 and values.max(initial=0) <= 1.02)


def are_whole(values: np.ndarray) -> bool:
    return not np.any(values % 1)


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
