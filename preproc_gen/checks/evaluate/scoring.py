"""COCO's mAP from pycocotools' matches, and top-k accuracy."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from preproc_gen.checks.evaluate.coco_format import coco_entries
from preproc_gen.checks.evaluate.dataset import Dataset, Photo
from preproc_gen.checks.evaluate.resampling import Matches
from preproc_gen.client import Classification, Detections
from preproc_gen.protocol.errors import InputError

Entry = dict[str, Any]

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
        self._photos = 0
        # By pycocotools' word for each kind that is scored.
        self.matches: dict[str, Matches] = {}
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
        if not self._photos:
            self._choose_kinds(found)
        scale = (1, 1) if photo.size else (width, height)
        labels = [_in_pixels(each, scale) for each in photo.objects]
        answers = [
            each | {"area": each["bbox"][2] * each["bbox"][3]}
            for each in coco_entries(found)
            if each["category_id"] in self._dataset.names
        ]
        for kind, matches in self.matches.items():
            for entry in self._matched(kind, labels, answers, {"height": height, "width": width}):
                matches.add(self._photos, entry)
        self._photos += 1

    def _choose_kinds(self, found: Detections) -> None:
        kinds = ["bbox"]
        if found.packed_masks is not None:
            kinds.append("segm")
        if found.keypoints is not None:
            kinds.append("keypoints")
            self._points = found.keypoints.shape[1]
        if found.corners is not None:
            self._notes.add("Rotated boxes are scored by the upright box around each.")
        self.matches = {kind: Matches() for kind in kinds if self._is_labelled(kind)}

    def _is_labelled(self, kind: str) -> bool:
        name, key = _KINDS[kind]
        values = [
            _in_pixels(each, (1, 1)).get(key)
            for photo in self._dataset.photos
            for each in photo.objects
        ]
        if kind == "keypoints" and any(len(each) != 3 * self._points for each in values if each):
            raise InputError(f"The model has {self._points} keypoints, and the labels have not.")
        enough = any(values) if kind == "keypoints" else all(values)
        if not enough:
            self._notes.add(f"The model's {name} were not scored, since not every label has them.")
        return enough

    def _matched(
        self, kind: str, labels: list[Entry], answers: list[Entry], size: dict[str, int]
    ) -> list[Entry]:
        """pycocotools' matches in one photo, for objects of every size together."""
        categories = [
            {"id": number} for number in {each["category_id"] for each in labels + answers}
        ]

        def indexed(entries: Sequence[Entry]) -> Any:
            coco = COCO()
            coco.dataset = {
                "images": [{"id": 1, **size}],
                "categories": categories,
                "annotations": [
                    each | {"id": number, "image_id": 1} for number, each in enumerate(entries, 1)
                ],
            }
            coco.createIndex()
            return coco

        if kind == "keypoints":
            unlabelled = {"keypoints": [0, 0, 0] * self._points, "num_keypoints": 0}
            labels = [each if each.get("keypoints") else each | unlabelled for each in labels]
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(indexed(labels), indexed(answers), kind)
            parameters = evaluation.params
            if kind == "keypoints" and self._points != len(parameters.kpt_oks_sigmas):
                parameters.kpt_oks_sigmas = np.full(self._points, 1 / self._points)
                self._notes.add(f"Each keypoint's sigma is 1/{self._points}, as in Ultralytics.")
            parameters.areaRng, parameters.maxDets = parameters.areaRng[:1], parameters.maxDets[-1:]
            evaluation.evaluate()
        return list(filter(None, evaluation.evalImgs))

    def scores(self) -> Scores:
        kinds: dict[str, dict[str, float | None]] = {}
        once = np.ones((1, self._photos), np.float32)
        for kind, matches in self.matches.items():
            table = np.array([each[0] for each in matches.precisions(once).values()])
            kinds[_KINDS[kind][0]] = {
                name: float(table[:, columns].mean()) if len(table) else None
                for name, columns in (("map", slice(None)), ("map50", 0), ("map75", 5))
            }
        counts = Counter(
            each["category_id"] for photo in self._dataset.photos for each in photo.objects
        )
        precisions = self.matches["bbox"].precisions(once)
        by_class = {
            name: (float(np.mean(precisions.get(number, 0))), counts[number])
            for number, name in sorted(self._dataset.names.items())
        }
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
