import json
from typing import Any

import cv2
import triton_python_backend_utils as pb_utils
from opencv_letterbox import letterbox


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # The instances already fill the cores.
        cv2.setNumThreads(1)
        self._size = json.loads(args["model_config"])["output"][0]["dims"][1:]

    def execute(self, requests: list[Any]) -> list[Any]:
        files = [request.inputs()[0].as_numpy()[0] for request in requests]
        tensors = [pb_utils.Tensor("pixels", letterbox(file, *self._size)[None]) for file in files]
        return [pb_utils.InferenceResponse([tensor]) for tensor in tensors]
