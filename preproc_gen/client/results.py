"""What the SDK returns for each image."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from preproc_gen.client.geometry import Geometry
from preproc_gen.errors import InputError


@dataclass(frozen=True, eq=False)
class Preprocessed:
    """What the network receives. The arrays are read-only views of the server's reply."""

    pixels: np.ndarray
    geometry: Geometry
    mask: np.ndarray | None
    layout: str


@dataclass(frozen=True, eq=False)
class Detections:
    """Best first. `boxes` are x1, y1, x2, y2 in the pixels of the upright source image."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    labels: list[str]
    geometry: Geometry

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True, eq=False)
class Classification:
    """The top classes, best first."""

    scores: np.ndarray
    classes: np.ndarray
    labels: list[str]


def collate(results: Iterable[Preprocessed]) -> tuple[np.ndarray, np.ndarray]:
    """One batch, padded with zeros at the bottom and right, and its int64 mask."""
    items = list(results)
    if not items:
        raise InputError("collate needs at least one result.")
    sizes = [(item.geometry.canvas_height, item.geometry.canvas_width) for item in items]
    largest = np.max(sizes, axis=0).tolist()
    channels_first = items[0].layout == "chw"
    shape = (3, *largest) if channels_first else (*largest, 3)
    batch = np.zeros((len(items), *shape), items[0].pixels.dtype)
    mask = np.zeros((len(items), *largest), np.int64)
    for index, item in enumerate(items):
        batch[(index, *map(slice, item.pixels.shape))] = item.pixels
        where = item.geometry
        bottom = min(where.top + where.resized_height, where.canvas_height)
        right = min(where.left + where.resized_width, where.canvas_width)
        mask[index, max(where.top, 0) : bottom, max(where.left, 0) : right] = 1
    return batch, mask
