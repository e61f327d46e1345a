"""COCO's mAP by pycocotools, and top-k accuracy."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from preproc_gen.client import Classification, Detections
from preproc_gen.errors import InputError
from preproc_gen.evaluate.dataset import Dataset, Photo
from preproc_gen.output.coco import coco_entries

# By pycocotools' word for each kind: our name, and its key in a label and in a result.
_KINDS = {
    "bbox": ("boxes", "bbox"),
    "segm": ("masks", "segmentation"),
    "keypoints": ("keypoints", "keypoints"),
}


@dataclass
class Scores:
    # By kind, the first being the headline: "boxes", "masks" and "keypoints", or "classes".
    kinds: dict[str, dict[str, float | None]]
    # The headline figure of each class that has labels, and how many.
    by_class: dict[str, tuple[float, int]]
    notes: list[str] = field(default_factory=list)

    @property
    def headline(self) -> tuple[str, float]:
        name, value = next(iter(next(iter(self.kinds.values())).items()))
        return name, value or 0


class BoxScorer:
    """Give `add` every photo's result, in the dataset's order."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._images: list[dict[str, Any]] = []
        self._truth: list[dict[str, Any]] = []
        self._found: list[dict[str, Any]] = []
        self._given = {"bbox"}
        self._points = 0
        self._notes: set[str] = set()

    def add(self, photo: Photo, found: Detections) -> None:
        height, width = found.geometry.source_height, found.geometry.source_width
        if photo.size and all(photo.size) and photo.size != (height, width):
            raise InputError(
                f"{photo.path} is {width}x{height} to the pipeline, and its labels are for "
                f"{photo.size[1]}x{photo.size[0]}. Use the photo that was labelled or, if EXIF "
                "turns it, generate with --set decode.exif_orientation=false."
            )
        image = {"image_id": len(self._images) + 1}
        self._images.append({"id": image["image_id"], "height": height, "width": width})
        scale = (1, 1) if photo.size else (width, height)
        self._truth += [_in_pixels(each, scale) | image for each in photo.objects]
        self._found += [each | image for each in coco_entries(found)]
        if found.packed_masks is not None:
            self._given.add("segm")
        if found.keypoints is not None:
            self._given.add("keypoints")
            self._points = found.keypoints.shape[1]
        if found.corners is not None:
            self._notes.add("Rotated boxes are scored by the upright box around each.")

    def evaluation(self, kind: str, all_sizes_only: bool = False) -> Any:
        """pycocotools' matches."""
        key, categories = (
            _KINDS[kind][1],
            [{"id": number} for number in sorted(self._dataset.names)],
        )

        def indexed(entries: Sequence[dict[str, Any]]) -> Any:
            coco = COCO()
            numbered = [each | {"id": number} for number, each in enumerate(entries, 1)]
            coco.dataset = {
                "images": self._images,
                "categories": categories,
                "annotations": numbered,
            }
            coco.createIndex()
            return coco

        truth = self._truth
        if kind == "keypoints":
            unlabelled = {"keypoints": [0, 0, 0] * self._points, "num_keypoints": 0}
            truth = [each if each.get(key) else each | unlabelled for each in truth]
        found = [each | {"area": each["bbox"][2] * each["bbox"][3]} for each in self._found]
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(indexed(truth), indexed(found), kind)
            parameters = evaluation.params
            if kind == "keypoints" and self._points != len(parameters.kpt_oks_sigmas):
                parameters.kpt_oks_sigmas = np.full(self._points, 1 / self._points)
                self._notes.add(f"Each keypoint's sigma is 1/{self._points}, as in Ultralytics.")
            if all_sizes_only:
                parameters.areaRng, parameters.maxDets = (
                    parameters.areaRng[:1],
                    parameters.maxDets[-1:],
                )
            evaluation.evaluate()
        return evaluation

    def _is_labelled(self, kind: str) -> bool:
        name, key = _KINDS[kind]
        having = [each for each in self._truth if each.get(key)]
        if kind == "keypoints" and any(len(each[key]) != 3 * self._points for each in having):
            raise InputError(f"The model has {self._points} keypoints, and the labels have not.")
        enough = bool(having) if kind == "keypoints" else len(having) == len(self._truth)
        if not enough:
            self._notes.add(f"The model's {name} were not scored, since not every label has them.")
        return enough

    def scores(self) -> Scores:
        kinds: dict[str, dict[str, float | None]] = {}
        by_class = {}
        for kind in (each for each in _KINDS if each in self._given and self._is_labelled(each)):
            evaluation = self.evaluation(kind)
            with redirect_stdout(io.StringIO()):
                evaluation.accumulate()
                evaluation.summarize()
            figures = [float(value) if value >= 0 else None for value in evaluation.stats[:3]]
            kinds[_KINDS[kind][0]] = dict(zip(("map", "map50", "map75"), figures, strict=True))
            if kind == "bbox":
                precisions = evaluation.eval["precision"][..., 0, -1].mean(axis=(0, 1))
                counts = Counter(each["category_id"] for each in self._truth)
                for number, value in zip(evaluation.params.catIds, precisions, strict=True):
                    by_class[self._dataset.names[number]] = max(float(value), 0), counts[number]
        return Scores(kinds, by_class, sorted(self._notes))


def _in_pixels(label: dict[str, Any], scale: tuple[int, int]) -> dict[str, Any]:
    def scaled(values: Sequence[float], factors: Sequence[int] = scale) -> list[float]:
        return (np.resize(factors, len(values)) * values).tolist()

    label = label | {"bbox": scaled(label["bbox"])}
    if isinstance(label.get("segmentation"), list):
        # pycocotools takes four numbers for a box, and fails on fewer.
        label["segmentation"] = [scaled(each) for each in label["segmentation"] if len(each) >= 6]
    if label.get("keypoints"):
        label["keypoints"] = scaled(label["keypoints"], (*scale, 1))
        label["num_keypoints"] = int(np.count_nonzero(label["keypoints"][2::3]))
    return {"area": label["bbox"][2] * label["bbox"][3]} | label


class ClassScorer:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._shortest = 5
        # Where each photo's own class came, from 0.
        self.ranks: list[float] = []

    def add(self, photo: Photo, found: Classification) -> None:
        classes = found.classes.tolist()
        self._shortest = min(self._shortest, len(classes))
        self.ranks.append(classes.index(photo.number) if photo.number in classes else np.inf)

    def scores(self) -> Scores:
        ranks = np.array(self.ranks)
        numbers = np.array([photo.number for photo in self._dataset.photos])
        # A shorter list is whole if the model has no more classes than that.
        known = self._shortest == 5 or bool(np.isfinite(ranks).all())
        figures = {
            "top1": float(np.mean(ranks < 1)),
            "top5": float(np.mean(ranks < 5)) if known else None,
        }
        by_class = {
            name: (float(np.mean(ranks[numbers == number] < 1)), int(np.sum(numbers == number)))
            for number, name in self._dataset.names.items()
        }
        return Scores(
            {"classes": figures}, by_class, [] if known else ["top5 needs model.top_k=5."]
        )
