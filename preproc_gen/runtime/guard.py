"""This module defines the guard, a Python step that checks each request before DALI gets it.

DALI runs merged requests as one batch, and one bad file fails that whole batch. The guard sees
each request alone, so it can refuse a bad one without harming the others.

Some requests must not share a batch: a very large image, which could make the batch too large,
and a file whose compressed data the guard has not checked, which DALI might fail on.

Triton has no switch for that, but its dynamic batcher merges only neighbouring requests whose
inputs have the same shape. So the guard adds an input called `lane`, whose values nothing reads.
It has length 1 for an ordinary request. For a request that must run alone, it has a length that no
neighbour in the queue has.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from .base64_text import decode_base64
from .headers import UploadLimits
from .operation import Host, Run, Tensors
from .refusals import reporting_refusal
from .screening import screen_request

_SHARED_LANE = 1
# Alternating between two lengths would be enough if requests kept their order on the way to DALI's
# queue. They may not, so each instance cycles through this many lengths.
_LANES_PER_INSTANCE = 8


@dataclass(frozen=True)
class Guard:
    """Checks each request before DALI gets it, as the operation of the guard step."""

    limits: UploadLimits
    # Whether this guard receives the files as base64 strings, and not as bytes.
    takes_base64: bool
    # The most pixels of a file that may share a batch with other requests.
    shared_pixels: float

    def open(self, host: Host) -> Run:
        """Return the function that checks one request."""
        private_lanes = cycle(self._private_lanes(host.instance))

        def run(inputs: Mapping[str, np.ndarray], wanted: Collection[str]) -> Tensors:
            images = inputs["image"]
            if self.takes_base64:
                images = _decode_base64_files(images)
            holds_files = images.ndim == 2  # Raw pixels have more axes.
            if holds_files:
                # Screening may rewrite a JPEG's metadata in place, to avoid copying the file.
                images = np.require(images, requirements="W")
            # Without `lane`, requests are never merged. With 0 here no file may share a batch, so
            # the costly checks for sharing are skipped.
            shared_pixels = self.shared_pixels if "lane" in wanted else 0
            results = screen_request(self.limits, images, inputs.get("size"), shared_pixels)
            if any(result.replacement for result in results):
                pairs = zip(results, images, strict=True)
                files = [result.replacement or file.data for result, file in pairs]
                images = _as_padded_rows(files)
            outputs = {"checked_image": images}
            if "lane" in wanted:
                may_share = all(result.is_safe_to_batch for result in results)
                lane = _SHARED_LANE if may_share else next(private_lanes)
                outputs["lane"] = np.zeros((len(images), lane), np.uint8)
            return outputs

        return run

    def _private_lanes(self, instance: int) -> range:
        """Return the lengths of `lane` that only this instance of this guard uses.

        The guard for files and the guard for base64 feed the same DALI model, so their instances
        take turns in the numbering.
        """
        number = 2 * instance
        if self.takes_base64:
            number += 1
        first = _SHARED_LANE + 1 + number * _LANES_PER_INSTANCE
        return range(first, first + _LANES_PER_INSTANCE)


def _decode_base64_files(texts: np.ndarray) -> np.ndarray:
    """Return the files that a request holds as base64 strings."""
    files = []
    for index, (text,) in enumerate(texts):
        with reporting_refusal(index, len(texts)):
            files.append(decode_base64(text))
    return _as_padded_rows(files)


def _as_padded_rows(files: Sequence[bytes | memoryview]) -> np.ndarray:
    """Return the files as the rows of one tensor. Decoders ignore the zeros that pad a row."""
    rows = np.zeros((len(files), max(map(len, files))), np.uint8)
    for row, file in zip(rows, files, strict=True):
        row[: len(file)] = np.frombuffer(file, np.uint8)
    return rows
