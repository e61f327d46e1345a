"""A vector of features: a pooled output, or else the first of a transformer's tokens."""

from dataclasses import dataclass

import numpy as np

from ..operation import Tensors
from .base import Outputs, Postprocessor, refuse_unless
from .geometry import Geometry


@dataclass(frozen=True)
class VectorPostprocessor(Postprocessor):
    def answer(self, outputs: Outputs, geometry: Geometry) -> Tensors:
        features = outputs["features"]
        vector = features[0] if features.ndim == 2 else features.ravel()
        refuse_unless(np.isfinite(vector).all())
        return {"vector": vector}
