"""This module presents each kind of result as JSON, text, table rows, an array and a picture."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import numpy as np

from preproc_gen.checks.evaluate.coco_format import rounded, run_lengths
from preproc_gen.checks.evaluate.truncation import is_truncated
from preproc_gen.client import (
    Classification,
    ClassMap,
    DepthMap,
    Detections,
    Pose,
    Preprocessed,
    Text,
)
from preproc_gen.inference.output.captions import caption
from preproc_gen.protocol.transport import Tensors

if TYPE_CHECKING:
    from PIL.Image import Image

Result = TypeVar("Result")
# A result as JSON values, and one row of a table by column name.
Fields = Mapping[str, Any]
Row = dict[str, Any]

_BOX_COLUMNS = ("x1", "y1", "x2", "y2")
_CORNER_COLUMNS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_MAX_CLASSES_IN_SUMMARY = 8


class ResultFormat(Generic[Result]):
    """Describes how `infer` presents one kind of result.

    The drawing modules are imported only when they are used, because matplotlib loads slowly.
    """

    # The kind's name in a pipeline's contract, and the type that the SDK returns for it.
    name: str
    result_type: type
    # The columns that a table always has. Rows may add others, such as a vector's values.
    columns: Sequence[str] = ()
    # Whether `draw` is implemented.
    can_draw = False
    # What `--npy` writes: one array with a row for each image, or a file for each image.
    npy_layout: Literal["rows", "files"] | None = None

    def as_json(self, result: Result) -> dict[str, Any]:
        """Return the result as JSON values."""
        raise NotImplementedError

    def summary(self, result: Result) -> list[str]:
        """Return the result as short phrases for the terminal."""
        raise NotImplementedError

    def table_rows(self, fields: Fields) -> list[Row]:
        """Return the rows of a table for the values that `as_json` returned."""
        return [dict(fields)]

    def as_array(self, result: Result) -> np.ndarray:
        """Return the array that `--npy` saves."""
        raise NotImplementedError

    def draw(self, rgb: np.ndarray, result: Result, font: Path) -> "Image":
        """Return the photo with the result drawn on it."""
        raise NotImplementedError


class DetectionsFormat(ResultFormat[Detections]):
    """Presents detections. A table has a row for each box."""

    name = "boxes"
    result_type = Detections
    columns = ("width", "height", "label", "class", "score", *_BOX_COLUMNS, "truncated")
    can_draw = True

    def as_json(self, result: Detections) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "width": result.geometry.source_width,
            "height": result.geometry.source_height,
            "boxes": rounded(result.boxes),
            **_class_fields(result),
        }
        if result.keypoints is not None:
            fields["keypoints"] = rounded(result.keypoints, 3)
        if result.corners is not None:
            fields["corners"] = rounded(result.corners, 3)
        if result.packed_masks is not None:
            fields["masks"] = run_lengths(result)
        fields["truncated"] = is_truncated(result)
        if result.stages:
            fields["stages"] = {
                name: [_stage_as_json(stage_result) for stage_result in stage_results]
                for name, stage_results in result.stages.items()
            }
        return fields

    def summary(self, result: Detections) -> list[str]:
        counts = Counter(caption(result, index) for index in range(len(result)))
        return [f"{text} x{count}" for text, count in counts.items()]

    def table_rows(self, fields: Fields) -> list[Row]:
        rows = _class_rows(fields)
        for index, row in enumerate(rows):
            row.update(zip(_BOX_COLUMNS, fields["boxes"][index], strict=True))
            for key in ("keypoints", "corners", "masks"):
                if key in fields:
                    row[key] = fields[key][index]
            for stage, stage_results in fields.get("stages", {}).items():
                row |= _stage_cells(stage, stage_results[index] or {})
        return rows

    def draw(self, rgb: np.ndarray, result: Detections, font: Path) -> "Image":
        from preproc_gen.inference.output.boxes import draw_detections

        return draw_detections(rgb, result, font)


class ClassificationFormat(ResultFormat[Classification]):
    """Presents an image's top classes. A table has a row for each class, the best first."""

    name = "classes"
    result_type = Classification
    columns = ("rank", "label", "class", "score")

    def as_json(self, result: Classification) -> dict[str, Any]:
        return _class_fields(result)

    def summary(self, result: Classification) -> list[str]:
        pairs = zip(result.labels, result.scores, strict=True)
        return [f"{label} {score:.2f}" for label, score in pairs]

    def table_rows(self, fields: Fields) -> list[Row]:
        return [{"rank": rank, **row} for rank, row in enumerate(_class_rows(fields), 1)]


class EmbeddingFormat(ResultFormat[np.ndarray]):
    """Presents an embedding. A table has a column for each of its values."""

    name = "vectors"
    result_type = np.ndarray
    npy_layout = "rows"

    def as_json(self, result: np.ndarray) -> dict[str, Any]:
        return {"vector": result.tolist()}

    def summary(self, result: np.ndarray) -> list[str]:
        return [f"{len(result)} values, of length {np.linalg.norm(result):.3g}"]

    def table_rows(self, fields: Fields) -> list[Row]:
        return [{f"vector_{index}": value for index, value in enumerate(fields["vector"])}]

    def as_array(self, result: np.ndarray) -> np.ndarray:
        return result


class ClassMapFormat(ResultFormat[ClassMap]):
    """Presents a semantic segmentation. A table has a row for each class, with its area."""

    name = "segments"
    result_type = ClassMap
    columns = ("width", "height", "label", "class", "pixels")
    can_draw = True
    npy_layout = "files"

    def as_json(self, result: ClassMap) -> dict[str, Any]:
        height, width = result.classes.shape
        areas = _class_areas(result)
        return {
            "width": width,
            "height": height,
            "classes": list(areas),
            "pixels": list(areas.values()),
            "labels": [result.labels[number] for number in areas],
        }

    def summary(self, result: ClassMap) -> list[str]:
        largest = list(_class_areas(result).items())[:_MAX_CLASSES_IN_SUMMARY]
        total = result.classes.size
        return [f"{result.labels[number]} {area / total:.0%}" for number, area in largest]

    def table_rows(self, fields: Fields) -> list[Row]:
        classes = zip(fields["labels"], fields["classes"], fields["pixels"], strict=True)
        return [{"label": name, "class": number, "pixels": area} for name, number, area in classes]

    def as_array(self, result: ClassMap) -> np.ndarray:
        return result.classes

    def draw(self, rgb: np.ndarray, result: ClassMap, font: Path) -> "Image":
        from preproc_gen.inference.output.maps import draw_classes

        # A pixel that belongs to no class has the number -1.
        class_numbers = [number for number in _class_areas(result) if number >= 0]
        return draw_classes(rgb, result, class_numbers, font)


class DepthMapFormat(ResultFormat[DepthMap]):
    """Presents a depth map by its size and the range of its values."""

    name = "depth"
    result_type = DepthMap
    columns = ("width", "height", "min", "max")
    can_draw = True
    npy_layout = "files"

    def as_json(self, result: DepthMap) -> dict[str, Any]:
        height, width = result.values.shape
        low, high = float(result.values.min()), float(result.values.max())
        return {"width": width, "height": height, "min": low, "max": high}

    def summary(self, result: DepthMap) -> list[str]:
        return [f"from {result.values.min():.4g} to {result.values.max():.4g}"]

    def as_array(self, result: DepthMap) -> np.ndarray:
        return result.values

    def draw(self, rgb: np.ndarray, result: DepthMap, font: Path) -> "Image":
        from preproc_gen.inference.output.maps import draw_depth

        return draw_depth(rgb, result.values, font)


class TextFormat(ResultFormat[Text]):
    """Presents recognised text. A table has a row for each line, with its four corners."""

    name = "text"
    result_type = Text
    columns = ("text", "score", *_CORNER_COLUMNS, "truncated")
    can_draw = True

    def as_json(self, result: Text) -> dict[str, Any]:
        return {
            "texts": result.texts,
            "scores": rounded(result.scores, 5),
            "corners": rounded(result.corners),
            "truncated": result.truncated,
        }

    def summary(self, result: Text) -> list[str]:
        return result.texts

    def table_rows(self, fields: Fields) -> list[Row]:
        rows = []
        lines = zip(fields["texts"], fields["scores"], fields["corners"], strict=True)
        for text, score, corners in lines:
            coordinates = dict(zip(_CORNER_COLUMNS, np.ravel(corners).tolist(), strict=True))
            rows.append({"text": text, "score": score, **coordinates})
        return rows

    def draw(self, rgb: np.ndarray, result: Text, font: Path) -> "Image":
        from preproc_gen.inference.output.boxes import draw_text

        return draw_text(rgb, result, font)


class PoseFormat(ResultFormat[Pose]):
    """Presents the keypoints of one object. A table has a row for each keypoint."""

    name = "points"
    result_type = Pose
    columns = ("keypoint", "x", "y", "score")
    can_draw = True

    def as_json(self, result: Pose) -> dict[str, Any]:
        return {"keypoints": rounded(result.keypoints, 3)}

    def summary(self, result: Pose) -> list[str]:
        return [f"{len(result.keypoints)} keypoints"]

    def table_rows(self, fields: Fields) -> list[Row]:
        return [
            {"keypoint": index, "x": x, "y": y, "score": score}
            for index, (x, y, score) in enumerate(fields["keypoints"])
        ]

    def draw(self, rgb: np.ndarray, result: Pose, font: Path) -> "Image":
        from preproc_gen.inference.output.boxes import draw_pose

        return draw_pose(rgb, result)


class TensorsFormat(ResultFormat[Tensors]):
    """Presents the outputs of a network that has no decoder. A table has a row for each."""

    name = "outputs"
    result_type = dict
    columns = ("output", "shape", "values")

    def as_json(self, result: Tensors) -> dict[str, Any]:
        outputs = {}
        for name, values in result.items():
            holds_text = values.dtype == object
            if holds_text:
                values = np.char.decode(values.astype(bytes))
            outputs[name] = values.tolist()
        return {"outputs": outputs}

    def summary(self, result: Tensors) -> list[str]:
        return [f"{name} {list(values.shape)}" for name, values in result.items()]

    def table_rows(self, fields: Fields) -> list[Row]:
        return [
            {"output": name, "shape": list(np.shape(values)), "values": values}
            for name, values in fields["outputs"].items()
        ]


class PreprocessedFormat(ResultFormat[Preprocessed]):
    """Presents the result of a pipeline that has no network, by its shape and geometry."""

    name = "pixels"
    result_type = Preprocessed
    columns = ("shape",)

    def as_json(self, result: Preprocessed) -> dict[str, Any]:
        return {"shape": list(result.pixels.shape), "geometry": asdict(result.geometry)}

    def summary(self, result: Preprocessed) -> list[str]:
        return [f"pixels {list(result.pixels.shape)}"]

    def table_rows(self, fields: Fields) -> list[Row]:
        geometry = {key: value for key, value in fields["geometry"].items() if value is not None}
        return [{"shape": fields["shape"], **geometry}]


_FORMATS: dict[str, ResultFormat] = {
    format_class.name: format_class() for format_class in ResultFormat.__subclasses__()
}


def format_named(kind: str) -> ResultFormat:
    """Return the format of a kind of result. An unknown kind is shown as its plain tensors."""
    return _FORMATS.get(kind, _FORMATS[TensorsFormat.name])


def above_threshold(detections: Detections, threshold: float) -> Detections:
    """Return the detections whose scores are above the threshold."""
    # Detections are sorted by score, so the ones to keep come first.
    count = int(np.sum(detections.scores > np.float32(threshold)))
    if count == len(detections):
        return detections
    kept_fields = {}
    for name in ("boxes", "scores", "classes", "labels", "keypoints", "corners", "packed_masks"):
        if (values := getattr(detections, name)) is not None:
            kept_fields[name] = values[:count]
    stages = {name: results[:count] for name, results in detections.stages.items()}
    # Any boxes that max_detections cut off scored lower than the ones dropped here, so they would
    # have been dropped too. The result stays truncated only if a later stage's limit left one of
    # the kept boxes without a result.
    lacks_results = any(result is None for results in stages.values() for result in results)
    truncated = detections.truncated and lacks_results
    return replace(detections, **kept_fields, stages=stages, truncated=truncated)


def _stage_as_json(result: object) -> dict[str, Any] | None:
    """Return a later stage's result for one box, or None if the stage skipped that box.

    The format follows from the result's type. The pipeline's current contract could not tell,
    because a deploy may have renamed the stage since it produced this result.
    """
    for result_format in _FORMATS.values():
        if isinstance(result, result_format.result_type):
            return result_format.as_json(result)
    return None


def _stage_cells(stage: str, fields: Fields) -> Row:
    """Return the cells for a later stage's result: its label or text, and all of it as JSON."""
    cells: Row = {}
    if "texts" in fields:
        cells[f"{stage}.text"] = " ".join(fields["texts"])
    elif fields.get("labels"):
        cells[f"{stage}.label"] = fields["labels"][0]
        cells[f"{stage}.score"] = fields["scores"][0]
    cells[f"{stage}.result"] = fields or None
    return cells


def _class_fields(result: Classification | Detections) -> dict[str, Any]:
    return {
        "scores": rounded(result.scores, 5),
        "classes": result.classes.tolist(),
        "labels": result.labels,
    }


def _class_rows(fields: Fields) -> list[Row]:
    classes = zip(fields["labels"], fields["classes"], fields["scores"], strict=True)
    return [{"label": label, "class": number, "score": score} for label, number, score in classes]


def _class_areas(result: ClassMap) -> dict[int, int]:
    """Return the number of pixels by class number, with the largest class first."""
    numbers, counts = np.unique(result.classes, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return dict(zip(numbers[order].tolist(), counts[order].tolist(), strict=True))
