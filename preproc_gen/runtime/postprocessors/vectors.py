"""This module returns the embedding in a backbone's output."""

from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .base import Outputs, Postprocessor, require_finite
from .geometry import Geometry


@dataclass(frozen=True)
class VectorPostprocessor(Postprocessor):
    """Returns a pooled output as it is, or the class token of a transformer's tokens."""

    def compute_result(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        """Return one image's embedding."""
        features = outputs["features"]
        vector = features[0] if features.ndim == 2 else features.ravel()
        require_finite(np.isfinite(vector).all())
        return {"vector": vector}
