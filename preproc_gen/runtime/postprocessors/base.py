"""This module defines the base class of all postprocessors, and the helpers that they share."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..operation import ModelFault, Tensors
from .geometry import Geometry

# A network's outputs, by their role. A role is the decoder's own name for an output, such as
# "boxes" or "logits", whatever the network's file calls that output.
Outputs = Mapping[str, np.ndarray]


class Postprocessor:
    """Turns a network's outputs into the result tensors of one image."""

    def outputs_for_image(self, outputs: Outputs, index: int) -> Outputs:
        """Return the part of a batch's outputs that belongs to one image."""
        return {role: values[index] for role, values in outputs.items()}

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Compute the result from one image's outputs. Raise ModelFault if they are invalid."""
        raise NotImplementedError

    def for_request(self, options: Mapping[str, float]) -> "Postprocessor":
        """Return this postprocessor with a request's thresholds in place of its defaults."""
        return self

    def result_for_image(self, outputs: Outputs, index: int, geometry: np.ndarray) -> Tensors:
        """Return the result for one image of a batch."""
        image_outputs = as_float32(self.outputs_for_image(outputs, index))
        with np.errstate(all="ignore"):
            return self.compute_result(image_outputs, Geometry.of(geometry))


def as_float32(outputs: Outputs) -> Tensors:
    """Convert the outputs to float32, because the area of a box overflows in float16."""
    return {role: np.asarray(values, np.float32) for role, values in outputs.items()}


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax over the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the sigmoid, without overflow for large logits."""
    return np.exp(-np.logaddexp(0, -logits))


def are_probabilities(values: np.ndarray) -> bool:
    """Return whether all values are from 0 to 1."""
    # Quantised and half-precision networks overshoot a little.
    return bool(values.min(initial=0) >= -0.02 and values.max(initial=0) <= 1.02)


def are_whole(values: np.ndarray) -> bool:
    """Return whether all values are whole numbers."""
    return not np.any(values % 1)


def require_finite(is_finite: object) -> None:
    """Raise ModelFault if `is_finite` is false, which means that the network gave NaN or inf."""
    if not is_finite:
        raise ModelFault(
            "image refused: the model returned NaN or infinity; check its weights, its "
            "precision and the preset"
        )


def labels_of(classes: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    """Return the name of each class as UTF-8 bytes. A class without a name gets its number."""
    names = names or ()
    labels = [names[number] if 0 <= number < len(names) else str(number) for number in classes]
    return np.array([label.encode() for label in labels], object)
