"""Screens each request by itself. Inside DALI, a bad one would fail all that share its batch."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from .base64_text import decoded
from .headers import UploadLimits
from .operation import Host, Run, Tensors
from .refusals import blaming
from .screening import screen_request


@dataclass(frozen=True)
class Guard:
    limits: UploadLimits
    takes_base64: bool
    # The most pixels of a file that may share a batch with other requests.
    shared_pixels: float

    def open(self, host: Host) -> Run:
        # Triton merges only neighbouring requests whose `lane` has one length. Ordinary ones have
        # 1. A large one has a length that neither its neighbours nor another instance's can have,
        # so it runs alone, and no batch outgrows the limit.
        first = 2 + 8 * (2 * host.instance + self.takes_base64)
        own_lanes = cycle(range(first, first + 8))

        def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
            images = _from_base64(inputs["image"]) if self.takes_base64 else inputs["image"]
            if images.ndim == 2:
                # Files are mended in place.
                images = np.require(images, requirements="W")
            largest = screen_request(self.limits, images, inputs.get("size"))
            outputs = {"checked_image": images}
            if "lane" in wanted:
                length = next(own_lanes) if largest > self.shared_pixels else 1
                outputs["lane"] = np.zeros((len(images), length), np.uint8)
            return outputs

        return run


def _from_base64(texts: np.ndarray) -> np.ndarray:
    files = []
    for index, (text,) in enumerate(texts):
        with blaming(index, len(texts)):
            files.append(np.frombuffer(decoded(text), np.uint8))
    images = np.zeros((len(files), max(map(len, files))), np.uint8)
    for row, file in zip(images, files, strict=True):
        row[: len(file)] = file
    return images
