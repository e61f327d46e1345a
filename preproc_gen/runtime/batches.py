"""This module fills the batch of a network whose batch size is static.

The SDK and the server share this file.
"""

from collections.abc import Sequence
from typing import TypeVar

_Sample = TypeVar("_Sample")


def fill_batch(
    samples: Sequence[_Sample], batch_size: int, filler: _Sample | None = None
) -> list[_Sample]:
    """Return the samples, followed by as many fillers as it takes to reach `batch_size`.

    The filler is the last sample unless one is given. The caller ignores the fillers' results.
    """
    if filler is None:
        filler = samples[-1]
    return [*samples, *[filler] * (batch_size - len(samples))]
