"""This module defines what the SDK returns for each image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from preproc_gen.protocol import tensors
from preproc_gen.protocol.errors import InputError, SetupError
from preproc_gen.protocol.geometry import Geometry
from preproc_gen.protocol.masks import PackedMask


@dataclass(frozen=True, eq=False)
class Preprocessed:
    """Holds what the network receives for one image.

    Attributes:
        pixels: The network's input, without a batch axis. It is a read-only view of the response.
        geometry: Where the image lies on the canvas.
        mask: 1 on the image and 0 on the padding. It is None unless the pipeline has `--mask`.
        layout: The order of the axes of `pixels`: "chw", "hwc" or "tchw".
    """

    pixels: np.ndarray
    geometry: Geometry
    mask: np.ndarray | None
    layout: str


@dataclass(frozen=True, eq=False)
class Detections:
    """Holds the objects in one image, highest score first. `len()` counts them.

    Attributes:
        boxes: float32 [N, 4]: x1, y1, x2 and y2 in the pixels of the upright source image.
        scores: float32 [N], from 0 to 1.
        classes: int32 [N], the class numbers.
        labels: The class name of each object, or its class number as text if it has no name.
        geometry: Where the image lay on the network's canvas.
        keypoints: [N, P, 3]: x, y and score. It is None if the model has no keypoints.
        corners: [N, 4, 2] for rotated boxes, and otherwise None. `boxes` then holds the upright
            box around each rotated one.
        stages: For each later stage, by its name, a list with that stage's result for each box.
            An entry is None if the stage did not run on that box.
        truncated: True if a limit, such as `model.max_detections`, left out objects that passed
            the score threshold.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    labels: list[str]
    geometry: Geometry
    keypoints: np.ndarray | None = None
    corners: np.ndarray | None = None
    packed_masks: list[PackedMask] | None = field(default=None, repr=False)
    stages: dict[str, list[Any]] = field(default_factory=dict)
    truncated: bool = False

    @cached_property
    def masks(self) -> np.ndarray | None:
        """Return the instance masks as bool [N, H, W], or None if the model has no masks.

        They have the source image's size, and are computed when they are first read.
        """
        if self.packed_masks is None:
            return None
        masks = np.zeros((len(self), self.geometry.source_height, self.geometry.source_width), bool)
        for mask, packed in zip(masks, self.packed_masks, strict=True):
            box_slices, mask_in_box = packed.in_box()
            mask[box_slices] = mask_in_box
        return masks

    def __len__(self) -> int:
        return len(self.scores)

    def to_supervision(self) -> Any:
        """Convert the detections for supervision's annotators, trackers and slicer.

        Returns:
            A `supervision.Detections`. Its `data` has `class_name`, and an array for each later
            stage under the stage's name: a classifier's top label, a recogniser's text, or a
            detector's labels, and "" where the stage did not run. A classifier's top score is
            under `NAME_confidence`. Embeddings and keypoints are NaN where the stage did not run.

        Raises:
            SetupError: supervision is not installed.

        Example:
            tracked = tracker.update(detections.to_supervision())
        """
        try:
            import supervision
        except ImportError as error:
            raise SetupError(
                "to_supervision() needs supervision, which is not installed. Run: pip install "
                "supervision"
            ) from error
        data: dict[str, Any] = {"class_name": np.array(self.labels, str)}
        if self.corners is not None:
            data["xyxyxyxy"] = self.corners.copy()
        for name, stage_results in self.stages.items():
            data |= _stage_columns(name, stage_results)
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.classes.astype(int),
            mask=self.masks,
            data=data,
        )


@dataclass(frozen=True, eq=False)
class Classification:
    """Holds the top classes of one image, highest score first.

    Attributes:
        scores: float32 [K], from 0 to 1. K is the pipeline's `model.top_k`.
        classes: int32 [K], the class numbers.
        labels: The name of each class, or its number as text if it has no name.
    """

    scores: np.ndarray
    classes: np.ndarray
    labels: list[str]


@dataclass(frozen=True, eq=False)
class Text:
    """Holds the lines of text in one image, in reading order. `len()` counts them.

    Attributes:
        texts: The text of each line.
        scores: float32 [N], the mean probability of each line's characters.
        corners: float32 [N, 4, 2] in source pixels, clockwise from each line's top left.
        truncated: True if a limit, such as `model.max_detections`, left out lines.
    """

    texts: list[str]
    scores: np.ndarray
    corners: np.ndarray
    truncated: bool = False

    def __len__(self) -> int:
        return len(self.texts)


@dataclass(frozen=True, eq=False)
class Pose:
    """Holds the keypoints of one object.

    Attributes:
        keypoints: float32 [P, 3]: x and y in the source image's pixels, and a score.
    """

    keypoints: np.ndarray


@dataclass(frozen=True, eq=False)
class ClassMap:
    """Holds a class for each pixel of one image.

    Attributes:
        classes: int16 [H, W] at the source image's size. A multi-label model gives -1 to a pixel
            that has no class.
        labels: The name of each class that occurs in the image, by its number.
        geometry: Where the image lay on the network's canvas.
    """

    classes: np.ndarray
    labels: dict[int, str]
    geometry: Geometry


@dataclass(frozen=True, eq=False)
class DepthMap:
    """Holds a depth for each pixel of one image.

    Attributes:
        values: float32 [H, W] at the source image's size, in the model's own units.
        geometry: Where the image lay on the network's canvas.
    """

    values: np.ndarray
    geometry: Geometry


def _stage_columns(name: str, results: Sequence[Any]) -> dict[str, np.ndarray]:
    """Return a later stage's results as arrays with a row for each box."""
    # A stage's results all have one type, except for None where it skipped a box.
    example = next((result for result in results if result is not None), None)
    if isinstance(example, Pose | np.ndarray):
        arrays = [result.keypoints if isinstance(result, Pose) else result for result in results]
        missing = np.full_like(next(array for array in arrays if array is not None), np.nan)
        return {name: np.stack([missing if array is None else array for array in arrays])}
    columns = {name: np.array([_label_of(result) for result in results], str)}
    if isinstance(example, Classification):
        scores = [np.nan if result is None else result.scores[0] for result in results]
        columns[f"{name}_confidence"] = np.array(scores, np.float32)
    return columns


def _label_of(result: object) -> str:
    """Return a later stage's result for one box as text, or "" if it has none."""
    if isinstance(result, Classification):
        return result.labels[0]
    if isinstance(result, Text):
        return " ".join(result.texts)
    if isinstance(result, Detections):
        return ", ".join(result.labels)
    return ""


def collate(results: Iterable[Preprocessed]) -> tuple[np.ndarray, np.ndarray]:
    """Stack images of different sizes into one batch, padded with zeros at the bottom and right.

    Args:
        results: What `Client.preprocess` returned.

    Returns:
        The batch, and an int64 mask of shape [N, H, W] that is 1 on each image's own pixels.

    Raises:
        InputError: `results` is empty.

    Example:
        pixel_values, pixel_mask = collate(client.preprocess("photos/"))
    """
    samples = list(results)
    if not samples:
        raise InputError("collate needs at least one result, but was given none.")
    shape = np.max([sample.pixels.shape for sample in samples], axis=0).tolist()
    batch = np.zeros((len(samples), *shape), samples[0].pixels.dtype)
    channel_axis = tensors.channel_axis(samples[0].layout, len(shape) - 1)
    mask_shape = shape[:channel_axis] + shape[channel_axis + 1 :]
    mask = np.zeros((len(samples), *mask_shape), np.int64)
    for index, sample in enumerate(samples):
        top_left_part = tuple(slice(0, length) for length in sample.pixels.shape)
        batch[index][top_left_part] = sample.pixels
        mask[index][_content_slices(sample.geometry, axes=len(mask_shape))] = 1
    return batch, mask


def _content_slices(geometry: Geometry, axes: int) -> tuple[slice, ...]:
    """Return the part of the canvas that the image covers, along its last `axes` axes."""
    spans: list[Any] = [
        (geometry.front, geometry.resized_depth, geometry.canvas_depth),
        (geometry.top, geometry.resized_height, geometry.canvas_height),
        (geometry.left, geometry.resized_width, geometry.canvas_width),
    ]
    return tuple(
        slice(max(round(start), 0), min(round(start + length), canvas_length))
        for start, length, canvas_length in spans[-axes:]
    )
