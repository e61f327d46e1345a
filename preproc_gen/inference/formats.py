"""This module shows each kind of result as JSON, as text, as an array and as a picture."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from preproc_gen.checks.evaluate.coco_format import rounded, run_lengths
from preproc_gen.client import (
    Classification,
    ClassMap,
    DepthMap,
    Detections,
    Pose,
    Preprocessed,
    Text,
)
from preproc_gen.client.core import ServedPipeline
from preproc_gen.client.job import Job
from preproc_gen.inference.output.lines import caption
from preproc_gen.protocol.contract import Contract
from preproc_gen.protocol.errors import InputError
from preproc_gen.protocol.transport import Tensors

if TYPE_CHECKING:
    from PIL.Image import Image

Result = TypeVar("Result")

_COLUMNS = ("boxes", "scores", "classes", "labels", "keypoints", "corners", "packed_masks")


class ResultFormat(Generic[Result]):
    """Describes how `infer` presents one kind of result."""

    # The kind's name, as the contract gives it.
    name: str
    # Whether the result has boxes, which can be filtered by score and saved for COCO.
    locates = False
    draws = False
    # What `infer --npy` saves: "rows" of one array, a file for "each" image, or nothing.
    saves: str | None = None

    def job(self, served: ServedPipeline, options: Mapping[str, float | None]) -> Job[Result]:
        """Return the SDK's job that asks the pipeline for this kind of result."""
        return served.job_for(self.name, options)

    def as_json(self, result: Result) -> dict[str, object]:
        raise NotImplementedError

    def as_text(self, result: Result) -> list[str]:
        raise NotImplementedError

    def above(self, result: Result, threshold: float) -> Result:
        """The part of a result that scores above the threshold."""
        raise NotImplementedError

    def array(self, result: Result) -> np.ndarray:
        raise NotImplementedError

    def draw(self, rgb: np.ndarray, result: Result, font: Path) -> "Image":
        raise InputError(f"There is no way to draw {self.name}.")


class BoxesFormat(ResultFormat[Detections]):
    """Presents detections."""

    name = "boxes"
    locates = True
    draws = True

    def as_json(self, result: Detections) -> dict[str, object]:
        size: dict[str, object] = {
            "width": result.geometry.source_width,
            "height": result.geometry.source_height,
        }
        line = size | {"boxes": rounded(result.boxes)} | ranked_json(result)
        for name in ("keypoints", "corners"):
            if getattr(result, name) is not None:
                line[name] = rounded(getattr(result, name), 3)
        if result.packed_masks is not None:
            line["masks"] = run_lengths(result)
        return line

    def as_text(self, result: Detections) -> list[str]:
        captions = Counter(map(partial(caption, result), range(len(result))))
        return [f"{text} x{count}" for text, count in captions.items()]

    def above(self, result: Detections, threshold: float) -> Detections:
        count = int(np.sum(result.scores > np.float32(threshold)))
        columns = {name: getattr(result, name) for name in _COLUMNS}
        kept = {name: rows[:count] for name, rows in columns.items() if rows is not None}
        return replace(
            result, **kept, stages={name: rows[:count] for name, rows in result.stages.items()}
        )

    def draw(self, rgb: np.ndarray, result: Detections, font: Path) -> "Image":
        from preproc_gen.inference.output.boxes import draw_detections

        return draw_detections(rgb, result, font)


class ClassesFormat(ResultFormat[Classification]):
    """Presents an image's top classes."""

    name = "classes"

    def as_json(self, result: Classification) -> dict[str, object]:
        return ranked_json(result)

    def as_text(self, result: Classification) -> list[str]:
        return [
            f"{label} {score:.2f}"
            for label, score in zip(result.labels, result.scores, strict=True)
        ]


class VectorsFormat(ResultFormat[np.ndarray]):
    """Presents an embedding."""

    name = "vectors"
    saves = "rows"

    def as_json(self, result: np.ndarray) -> dict[str, object]:
        return {"vector": result.tolist()}

    def as_text(self, result: np.ndarray) -> list[str]:
        return [f"{len(result)} values, of length {np.linalg.norm(result):.3g}"]

    def array(self, result: np.ndarray) -> np.ndarray:
        return result


class SegmentsFormat(ResultFormat[ClassMap]):
    """Presents a semantic segmentation."""

    name = "segments"
    draws = True
    saves = "each"

    def as_json(self, result: ClassMap) -> dict[str, object]:
        height, width = result.classes.shape
        numbers, counts = _largest_first(result)
        line = {"width": width, "height": height, "classes": numbers, "pixels": counts}
        return line | {"labels": [result.labels[number] for number in numbers]}

    def as_text(self, result: ClassMap) -> list[str]:
        areas = zip(*_largest_first(result), strict=True)
        return [
            f"{result.labels[each]} {count / result.classes.size:.0%}" for each, count in areas
        ][:8]

    def array(self, result: ClassMap) -> np.ndarray:
        return result.classes

    def draw(self, rgb: np.ndarray, result: ClassMap, font: Path) -> "Image":
        from preproc_gen.inference.output.maps import draw_classes

        return draw_classes(
            rgb, result, [each for each in _largest_first(result)[0] if each >= 0], font
        )


class DepthsFormat(ResultFormat[DepthMap]):
    """Presents a depth map."""

    name = "depth"
    draws = True
    saves = "each"

    def as_json(self, result: DepthMap) -> dict[str, object]:
        (height, width), values = result.values.shape, result.values
        return {
            "width": width,
            "height": height,
            "min": float(values.min()),
            "max": float(values.max()),
        }

    def as_text(self, result: DepthMap) -> list[str]:
        return [f"from {result.values.min():.4g} to {result.values.max():.4g}"]

    def array(self, result: DepthMap) -> np.ndarray:
        return result.values

    def draw(self, rgb: np.ndarray, result: DepthMap, font: Path) -> "Image":
        from preproc_gen.inference.output.maps import draw_depth

        return draw_depth(rgb, result.values, font)


class LinesFormat(ResultFormat[Text]):
    """Presents lines of text."""

    name = "text"
    draws = True

    def as_json(self, result: Text) -> dict[str, object]:
        scores, corners = rounded(result.scores, 5), rounded(result.corners)
        return {"texts": result.texts, "scores": scores, "corners": corners}

    def as_text(self, result: Text) -> list[str]:
        return result.texts

    def draw(self, rgb: np.ndarray, result: Text, font: Path) -> "Image":
        from preproc_gen.inference.output.boxes import draw_text

        return draw_text(rgb, result, font)


class PointsFormat(ResultFormat[Pose]):
    """Presents the keypoints of one object."""

    name = "points"
    draws = True

    def as_json(self, result: Pose) -> dict[str, object]:
        return {"keypoints": rounded(result.keypoints, 3)}

    def as_text(self, result: Pose) -> list[str]:
        return [f"{len(result.keypoints)} keypoints"]

    def draw(self, rgb: np.ndarray, result: Pose, font: Path) -> "Image":
        from preproc_gen.inference.output.boxes import draw_pose

        return draw_pose(rgb, result)


class OutputsFormat(ResultFormat[Tensors]):
    """Presents the raw outputs of a network that has no decoder."""

    name = "outputs"

    def as_json(self, result: Tensors) -> dict[str, object]:
        return {"outputs": {name: _plain(values) for name, values in result.items()}}

    def as_text(self, result: Tensors) -> list[str]:
        return [f"{name} {list(values.shape)}" for name, values in result.items()]


class PixelsFormat(ResultFormat[Preprocessed]):
    """Presents the result of a pipeline that has no network."""

    name = "pixels"

    def as_json(self, result: Preprocessed) -> dict[str, object]:
        return {"shape": result.pixels.shape, "geometry": asdict(result.geometry)}

    def as_text(self, result: Preprocessed) -> list[str]:
        return [f"pixels {list(result.pixels.shape)}"]


_FORMATS: dict[str, ResultFormat] = {
    format_class.name: format_class() for format_class in ResultFormat.__subclasses__()
}


def kind_named(name: str) -> ResultFormat:
    """Return the format of a kind of result. An unknown kind is shown as its plain tensors."""
    return _FORMATS.get(name, _FORMATS[OutputsFormat.name])


def as_json(kind: ResultFormat, result: object, contract: Contract) -> dict[str, object]:
    """With the answers of any later stages."""
    line = kind.as_json(result)
    if isinstance(result, Detections) and result.stages:
        kinds = {stage.name: kind_named(stage.result) for stage in contract.stages}
        line["stages"] = {
            name: [
                None if each is None else as_json(kinds[name], each, contract) for each in answers
            ]
            for name, answers in result.stages.items()
        }
    return line


def ranked_json(result: Classification | Detections) -> dict[str, object]:
    scores = result.scores.astype(float).round(5).tolist()
    return {"scores": scores, "classes": result.classes.tolist(), "labels": result.labels}


def _largest_first(result: ClassMap) -> tuple[list[int], list[int]]:
    numbers, counts = np.unique(result.classes, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return numbers[order].tolist(), counts[order].tolist()


def _plain(values: np.ndarray) -> object:
    return (np.char.decode(values.astype(bytes)) if values.dtype == object else values).tolist()
