"""This Triton model letterboxes a file in OpenCV, as people write it by hand."""

import json
from typing import Any

import cv2
import triton_python_backend_utils as pb_utils
from opencv_letterbox import letterbox


class TritonPythonModel:
    """Turns `image` into `pixels`, at the size that the config declares."""

    def initialize(self, args: dict[str, str]) -> None:
        """Read the output's size from the config."""
        # The instances already fill the cores.
        cv2.setNumThreads(1)
        self._size = json.loads(args["model_config"])["output"][0]["dims"][1:]

    def execute(self, requests: list[Any]) -> list[Any]:
        """Return one response for each request."""
        files = [request.inputs()[0].as_numpy()[0] for request in requests]
        tensors = [pb_utils.Tensor("pixels", letterbox(file, *self._size)[None]) for file in files]
        return [pb_utils.InferenceResponse([tensor]) for tensor in tensors]
