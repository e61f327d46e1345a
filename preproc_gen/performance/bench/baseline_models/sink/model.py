"""This Triton model stands in for a network, when the client does the preprocessing."""

from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    """Receives a tensor, and returns only its number of values."""

    def execute(self, requests: list[Any]) -> list[Any]:
        """Return one response for each request."""
        sizes = [
            np.array([[request.inputs()[0].as_numpy().size]], np.int32) for request in requests
        ]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("count", size)]) for size in sizes]
