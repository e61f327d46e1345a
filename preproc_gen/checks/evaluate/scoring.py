"""This module computes COCO's mAP from pycocotools' matches, and top-k accuracy."""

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

# A label or a detection, as COCO's JSON holds it.
Annotation = dict[str, Any]

# For each of pycocotools' IoU types: its name in our reports, and its key in an annotation.
_IOU_TYPES = {
    "bbox": ("boxes", "bbox"),
    "segm": ("masks", "segmentation"),
    "keypoints": ("keypoints", "keypoints"),
}
# The IoU thresholds that each metric averages over, as indices into 0.5, 0.55, ..., 0.95.
_METRICS = {"map": slice(None), "map50": slice(0, 1), "map75": slice(5, 6)}


@dataclass
class Scores:
    """Holds the metrics of one evaluation."""

    # The metrics by name, for "boxes", "masks" and "keypoints", or for "classes" or "text".
    kinds: dict[str, dict[str, float | None]]
    # For each class that has labels: its headline metric, and its number of labels.
    by_class: dict[str, tuple[float, int]]
    notes: list[str] = field(default_factory=list)

    @property
    def headline(self) -> tuple[str, float]:
        """Return the name and the value of the first metric, which is the one that --min tests."""
        first_metrics = next(iter(self.kinds.values()))
        name, value = next(iter(first_metrics.items()))
        return name, value or 0


class BoxScorer:
    """Scores detections. Call `add` for every photo, in the dataset's order, and then `scores`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._photo_count = 0
        self._keypoint_count = 0
        self._notes: set[str] = set()
        # The matches for each IoU type that is scored.
        self.matches: dict[str, Matches] = {}

    def add(self, photo: Photo, detections: Detections) -> None:
        """Match one photo's detections to its labels."""
        height, width = detections.geometry.source_height, detections.geometry.source_width
        if photo.size and all(photo.size) and photo.size != (height, width):
            raise InputError(
                f"The pipeline reads {photo.path} as {width}x{height}, but its labels are for "
                f"{photo.size[1]}x{photo.size[0]}. Use the photo that was labelled. If EXIF "
                "turns it, generate with --set decode.exif_orientation=false."
            )
        if not self._photo_count:
            self._choose_iou_types(detections)
        # Labels without a size, such as YOLO's, are fractions of the photo.
        scale = (1, 1) if photo.size else (width, height)
        labels = [_in_pixels(label, scale) for label in photo.objects]
        predictions = [
            entry | {"area": entry["bbox"][2] * entry["bbox"][3]}
            for entry in coco_entries(detections)
            if entry["category_id"] in self._dataset.names
        ]
        for iou_type, matches in self.matches.items():
            for class_matches in self._match(iou_type, labels, predictions, (height, width)):
                matches.add(self._photo_count, class_matches)
        self._photo_count += 1

    def _choose_iou_types(self, detections: Detections) -> None:
        """Score boxes, and also masks and keypoints if both the model and the labels have them."""
        iou_types = ["bbox"]
        if detections.packed_masks is not None:
            iou_types.append("segm")
        if detections.keypoints is not None:
            iou_types.append("keypoints")
            self._keypoint_count = detections.keypoints.shape[1]
        if detections.corners is not None:
            self._notes.add("Rotated boxes are scored by the upright box around each.")
        self.matches = {name: Matches() for name in iou_types if self._is_labelled(name)}

    def _is_labelled(self, iou_type: str) -> bool:
        """Return whether the labels have the shapes that an IoU type needs. Note it if not."""
        name, key = _IOU_TYPES[iou_type]
        shapes = [
            _in_pixels(label, (1, 1)).get(key)
            for photo in self._dataset.photos
            for label in photo.objects
        ]
        is_labelled = all(shapes)
        if iou_type == "keypoints":
            # COCO leaves out the keypoints of small and hidden people, so some labels are enough.
            is_labelled = any(shapes)
            self._refuse_poses_read_as_polygons()
            for keypoints in filter(None, shapes):
                if len(keypoints) != 3 * self._keypoint_count:
                    raise InputError(
                        f"The model gives {self._keypoint_count} keypoints, but a label has "
                        f"{len(keypoints) // 3}. Use labels with the model's keypoints."
                    )
        if not is_labelled:
            self._notes.add(f"The model's {name} were not scored, since not every label has them.")
        return is_labelled

    def _refuse_poses_read_as_polygons(self) -> None:
        """Refuse YOLO labels whose polygons all have the length of a box and the model's keypoints.

        Without `kpt_shape`, a line with a box and keypoints of two values looks like a polygon.
        """
        count = self._keypoint_count
        # Only YOLO's photos have no size.
        photos = [photo for photo in self._dataset.photos if photo.size is None]
        polygons = [
            label.get("segmentation", [[]])[0] for photo in photos for label in photo.objects
        ]
        if polygons and all(len(polygon) == 4 + 2 * count for polygon in polygons):
            raise InputError(
                f"Every label has {4 + 2 * count} coordinates, which could be a polygon, or a box "
                f"and the model's {count} keypoints. For keypoints, give a data.yaml with "
                f"`kpt_shape: [{count}, 2]` as --annotations."
            )

    def _match(
        self,
        iou_type: str,
        labels: list[Annotation],
        predictions: list[Annotation],
        size: tuple[int, int],
    ) -> list[dict[str, Any]]:
        """Return pycocotools' matches in one photo, for each class and for objects of any size."""
        class_numbers = {entry["category_id"] for entry in labels + predictions}
        if iou_type == "keypoints":
            unlabelled = {"keypoints": [0, 0, 0] * self._keypoint_count, "num_keypoints": 0}
            labels = [label if label.get("keypoints") else label | unlabelled for label in labels]
        # pycocotools prints its progress.
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(
                _as_coco(labels, class_numbers, size),
                _as_coco(predictions, class_numbers, size),
                iou_type,
            )
            parameters = evaluation.params
            count = self._keypoint_count
            if iou_type == "keypoints" and count != len(parameters.kpt_oks_sigmas):
                parameters.kpt_oks_sigmas = np.full(count, 1 / count)
                self._notes.add(f"Each keypoint's sigma is 1/{count}, as in Ultralytics.")
            # The first range of areas covers objects of every size.
            parameters.areaRng = parameters.areaRng[:1]
            parameters.maxDets = [
                self._detection_limit(parameters.maxDets[-1], labels, predictions)
            ]
            evaluation.evaluate()
        return list(filter(None, evaluation.evalImgs))

    def _detection_limit(
        self, coco_limit: int, labels: list[Annotation], predictions: list[Annotation]
    ) -> int:
        """Return how many detections of one class count in this photo."""
        labels_by_class = Counter(label["category_id"] for label in labels)
        if max(labels_by_class.values(), default=0) <= coco_limit:
            return coco_limit
        # Under COCO's limit, even a perfect detector would miss the remaining labels.
        self._notes.add(
            f"COCO scores only {coco_limit} detections of a class in a photo. In photos with more "
            "labels than that, all detections were scored."
        )
        return max(len(predictions), coco_limit)

    def scores(self) -> Scores:
        """Return the metrics of the photos that were added."""
        each_photo_once = np.ones((1, self._photo_count), np.float32)
        kinds: dict[str, dict[str, float | None]] = {}
        for iou_type, matches in self.matches.items():
            # This has a row for each class, and a column for each IoU threshold.
            table = np.array([rows[0] for rows in matches.precisions(each_photo_once).values()])
            kinds[_IOU_TYPES[iou_type][0]] = {
                name: float(table[:, thresholds].mean()) if len(table) else None
                for name, thresholds in _METRICS.items()
            }
        label_counts = Counter(
            label["category_id"] for photo in self._dataset.photos for label in photo.objects
        )
        precisions = self.matches["bbox"].precisions(each_photo_once)
        by_class = {
            name: (float(np.mean(precisions.get(number, 0))), label_counts[number])
            for number, name in sorted(self._dataset.names.items())
        }
        return Scores(kinds, by_class, sorted(self._notes))


def _as_coco(entries: Sequence[Annotation], class_numbers: set[int], size: tuple[int, int]) -> Any:
    """Return pycocotools' index of a set that has only one photo."""
    coco = COCO()
    coco.dataset = {
        "images": [{"id": 1, "height": size[0], "width": size[1]}],
        "categories": [{"id": number} for number in class_numbers],
        "annotations": [
            entry | {"id": number, "image_id": 1} for number, entry in enumerate(entries, 1)
        ],
    }
    coco.createIndex()
    return coco


def _in_pixels(label: Annotation, scale: tuple[int, int]) -> Annotation:
    """Return a label with its x and y coordinates multiplied by `scale`, and with an area."""

    def scaled(values: Sequence[float], factors: Sequence[int]) -> list[float]:
        # `np.resize` repeats the factors, so that they line up with x, y, x, y and so on.
        return (np.resize(factors, len(values)) * values).tolist()

    label = label | {"bbox": scaled(label["bbox"], scale)}
    if isinstance(label.get("segmentation"), list):
        # A polygon needs three points. pycocotools would read two points as a box, and fail on one.
        polygons = [polygon for polygon in label["segmentation"] if len(polygon) >= 6]
        label["segmentation"] = [scaled(polygon, scale) for polygon in polygons]
    if label.get("keypoints"):
        label["keypoints"] = scaled(label["keypoints"], (*scale, 1))
        visibility_flags = label["keypoints"][2::3]
        label["num_keypoints"] = int(np.count_nonzero(visibility_flags))
    # An area that the label already has overrides the area of its box.
    return {"area": label["bbox"][2] * label["bbox"][3]} | label


class ClassScorer:
    """Scores a classifier. Call `add` for every photo, in the dataset's order, then `scores`."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._results_have_five_classes = True
        # The position of each photo's true class in its result, from 0, or infinity if absent.
        self.ranks: list[float] = []

    def add(self, photo: Photo, result: Classification) -> None:
        """Record the rank of one photo's true class."""
        classes = result.classes.tolist()
        self._results_have_five_classes &= len(classes) >= 5
        true_class = photo.class_number
        self.ranks.append(classes.index(true_class) if true_class in classes else np.inf)

    def scores(self) -> Scores:
        """Return the metrics of the photos that were added."""
        ranks = np.array(self.ranks)
        true_classes = np.array([photo.class_number for photo in self._dataset.photos])
        # Fewer than five classes in a result are enough if the true class was always among them.
        knows_top5 = self._results_have_five_classes or bool(np.isfinite(ranks).all())
        metrics = {
            "top1": float(np.mean(ranks < 1)),
            "top5": float(np.mean(ranks < 5)) if knows_top5 else None,
        }
        by_class = {}
        for number, name in self._dataset.names.items():
            class_ranks = ranks[true_classes == number]
            by_class[name] = float(np.mean(class_ranks < 1)), len(class_ranks)
        notes = [] if knows_top5 else ["To get top5, generate with --set model.top_k=5."]
        return Scores({"classes": metrics}, by_class, notes)
