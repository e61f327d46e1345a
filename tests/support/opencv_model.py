"""This module is a hand-written Python-backend model, which tests serve or call directly."""

import json
from pathlib import Path

import cv2
import numpy as np


def preprocess(
    rgb, side=320, stretch=False, stride=None, border="CONSTANT", kernel="LINEAR", effect=None
):
    """Letterbox an image as YOLO does. `effect` adds an operation that `audit` does not know."""
    height, width = rgb.shape[:2]
    scale = side / max(height, width)
    size = (side, side) if stretch else (round(width * scale), round(height * scale))
    image = cv2.resize(rgb, size, interpolation=getattr(cv2, f"INTER_{kernel}"))
    if effect == "blur":
        image = cv2.GaussianBlur(image, (5, 5), 1.2)
    elif effect == "gamma":
        image = (255 * (image / 255) ** 0.7).astype(np.uint8)
    elif effect == "mirror":
        image = np.ascontiguousarray(image[:, ::-1])
    elif effect == "watermark":
        image[-12:, -40:] //= 2
    # With a stride, the padding only reaches the next multiple of it. Without one, it is complete.
    extra_width, extra_height = ((side - length) % (stride or side + 1) for length in size)
    top = extra_height // 3 if effect == "high" else extra_height // 2
    margins = (top, extra_height - top, extra_width // 2, extra_width - extra_width // 2)
    return cv2.copyMakeBorder(image, *margins, getattr(cv2, f"BORDER_{border}"), value=[114] * 3)


class TritonPythonModel:
    """Takes its types and layouts from its config, and the arguments above from options.json."""

    def initialize(self, args):
        # This module exists only inside Triton, and tests also import `preprocess` outside it.
        import triton_python_backend_utils

        self.utils = triton_python_backend_utils
        config = json.loads(args["model_config"])
        self.batched = config["max_batch_size"] > 0
        self.dtype = self.utils.triton_string_to_numpy(config["output"][0]["data_type"])
        self.channels_last = config["output"][0]["dims"][-1] == 3
        self.options = json.loads(Path(__file__).with_name("options.json").read_text())

    def execute(self, requests):
        images = [self.run(request.inputs()[0].as_numpy()) for request in requests]
        return [self.utils.InferenceResponse([self.utils.Tensor("out", image)]) for image in images]

    def run(self, sample):
        sample = sample[0] if self.batched else sample
        if sample.dtype == object:
            sample = np.frombuffer(sample[0], np.uint8)
        rgb = cv2.imdecode(sample, cv2.IMREAD_COLOR_RGB) if sample.ndim == 1 else sample
        image = preprocess(rgb, **self.options)
        image = (image if self.dtype == np.uint8 else image / 255).astype(self.dtype)
        image = image if self.channels_last else image.transpose(2, 0, 1)
        return np.ascontiguousarray(image[None] if self.batched else image)
