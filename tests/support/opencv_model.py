"""A hand-written Python-backend preprocessor, which tests copy into a repository."""

import json
from pathlib import Path

import cv2
import numpy as np
import triton_python_backend_utils as pb_utils


def preprocess(
    rgb, side=320, stretch=False, stride=None, border="CONSTANT", kernel="LINEAR", effect=None
):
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
    across, down = ((side - length) % (stride or side + 1) for length in size)
    top = down // 3 if effect == "high" else down // 2
    margins = (top, down - top, across // 2, across - across // 2)
    return cv2.copyMakeBorder(image, *margins, getattr(cv2, f"BORDER_{border}"), value=[114] * 3)


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.batched = config["max_batch_size"] > 0
        self.dtype = pb_utils.triton_string_to_numpy(config["output"][0]["data_type"])
        self.channels_last = config["output"][0]["dims"][-1] == 3
        self.options = json.loads(Path(__file__).with_name("options.json").read_text())
        self.answer = self.options.pop("answer", "image")

    def execute(self, requests):
        tensors = [self.run(request.inputs()[0].as_numpy()) for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("out", each)]) for each in tensors]

    def run(self, sample):
        sample = sample[0] if self.batched else sample
        if sample.dtype == object:
            sample = np.frombuffer(sample[0], np.uint8)
        rgb = cv2.imdecode(sample, cv2.IMREAD_COLOR_RGB) if sample.ndim == 1 else sample
        image = preprocess(rgb, **self.options)
        image = (image if self.dtype == np.uint8 else image / 255).astype(self.dtype)
        image = image if self.channels_last else image.transpose(2, 0, 1)
        if self.answer == "constant":
            image = np.ones_like(image)
        elif self.answer == "features":
            image = image.reshape(-1, 32, 32)[:64]
        return np.ascontiguousarray(image[None] if self.batched else image)
