"""A recogniser's chances for each character at each step along a line, read by CTC's rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .base import Outputs, Postprocessor, refuse_unless, softmax
from .geometry import Geometry


@dataclass(frozen=True)
class TextPostprocessor(Postprocessor):
    # The characters, from class 1 on. Class 0 is the blank, and one past the last is a space.
    labels: Sequence[str]
    softmax: bool
    score_threshold: float

    def answer(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        probabilities = softmax(outputs["steps"]) if self.softmax else outputs["steps"]
        classes = probabilities.argmax(axis=1)
        best = probabilities[np.arange(len(classes)), classes]
        refuse_unless(np.isfinite(best).all())
        # A character lasts until the next blank or the next other character.
        starts = (classes != 0) & (np.diff(classes, prepend=0) != 0)
        text = "".join(
            self.labels[number - 1] if number <= len(self.labels) else " "
            for number in classes[starts]
        )
        score = float(best[starts].mean()) if text else 0.0
        count = int(bool(text) and score >= self.score_threshold)
        width, height = geometry.source_width, geometry.source_height
        whole = [[0, 0], [width, 0], [width, height], [0, height]]
        return {
            "texts": np.array([text.encode()], object)[:count],
            "scores": np.array([score], np.float32)[:count],
            "corners": np.array([whole], np.float32)[:count],
            "count": np.array([count], np.int32),
            "truncated": np.array([False]),
        }
