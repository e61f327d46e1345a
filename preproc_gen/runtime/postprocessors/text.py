"""This module reads one line of text from a CTC recogniser's scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..operation import ModelFault, Tensors
from .base import Outputs, Postprocessor, require_finite, softmax
from .bidirectional import in_logical_order
from .geometry import Geometry

# Printed characters are about half as wide as their line is high.
_CHARACTERS_PER_HEIGHT = 2


@dataclass(frozen=True)
class TextPostprocessor(Postprocessor):
    """Applies greedy CTC decoding to an output of [steps along the line, classes]."""

    # The character of each class. The blank is "". One class beyond the last is a space.
    characters: Sequence[str]
    # False if the network's output already holds probabilities.
    softmax: bool
    score_threshold: float

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Return the line, or no line if it is empty or scores under the threshold."""
        step_count, class_count = outputs["steps"].shape
        if class_count - len(self.characters) not in (0, 1):
            raise ModelFault(
                f"the model scores {class_count} classes, but its dictionary has "
                f"{len(self.characters)} with the blank; generate it with the right --labels"
            )
        probabilities = softmax(outputs["steps"]) if self.softmax else outputs["steps"]
        classes = probabilities.argmax(axis=1)
        step_scores = probabilities[np.arange(step_count), classes]
        require_finite(np.isfinite(step_scores).all())

        # A character lasts until the next blank or the next different character.
        blank_class = self.characters.index("")
        differs_from_previous = np.diff(classes, prepend=-1) != 0
        is_start = (classes != blank_class) & differs_from_previous
        characters = [
            self.characters[number] if number < len(self.characters) else " "
            for number in classes[is_start]
        ]
        score = float(step_scores[is_start].mean()) if characters else 0.0
        count = 1 if characters and score >= self.score_threshold else 0

        width, height = geometry.source_width, geometry.source_height
        # A network of a fixed width has a fixed number of steps, and needs one for each character.
        has_too_few_steps = step_count < _CHARACTERS_PER_HEIGHT * width / height
        corners = [[0, 0], [width, 0], [width, height], [0, height]]
        return {
            "texts": np.array([in_logical_order(characters).encode()], object)[:count],
            "scores": np.array([score], np.float32)[:count],
            "corners": np.array([corners], np.float32)[:count],
            "count": np.array([count], np.int32),
            "truncated": np.array([has_too_few_steps]),
        }
