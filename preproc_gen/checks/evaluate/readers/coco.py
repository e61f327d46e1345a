"""This module reads ground truth in COCO's JSON format."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from preproc_gen.checks.evaluate.dataset import (
    Dataset,
    ModelClasses,
    Photo,
    refuse_labels_without_photos,
)
from preproc_gen.checks.evaluate.readers.paths import ListedPaths
from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import read_json

Id = int | str
Length = Annotated[float, Field(ge=0)]


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Image(_Entry):
    id: Id
    file_name: str
    height: int | None = None
    width: int | None = None


class _RunLengths(_Entry):
    size: tuple[int, int]
    counts: str | list[int]


class _Annotation(_Entry):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, Length, Length]
    area: float | None = None
    iscrowd: int = 0
    segmentation: list[list[float]] | _RunLengths | None = None
    keypoints: list[float] | None = None


class _Category(_Entry):
    id: Id
    name: str


class GroundTruth(_Entry):
    """Holds the parts of a COCO file that scoring needs."""

    images: list[_Image]
    # The file of a test set has no annotations.
    annotations: list[_Annotation] = []
    categories: list[_Category]


def read_ground_truth(path: Path) -> GroundTruth:
    """Read a COCO file, and check its structure and its ids."""
    try:
        truth = GroundTruth.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"][:4]))
        raise InputError(
            f"{path} is not COCO ground truth: {location}: {problem['msg']}. Correct it, or export "
            "the labels as COCO again."
        ) from error
    for kind, entries in (("image", truth.images), ("category", truth.categories)):
        for entry_id, count in Counter(entry.id for entry in entries).items():
            if count > 1:
                raise InputError(f"{path} gives the {kind} id {entry_id} twice. Keep one.")
    return truth


def _find_photos(images: Path, names: list[str], origin: Path) -> list[Path]:
    """Return the file for each listed name, and refuse a missing or ambiguous file."""
    listed = ListedPaths(names)
    files, missing = [], []
    for name in names:
        file = listed.file_for(name, images)
        best_names = listed.names_for(file) if file else []
        if len(best_names) > 1:
            raise InputError(
                f"{file} may be {' or '.join(best_names[:2])} of {origin}. Give the folder that "
                "those paths start from as --images, and list each photo once."
            )
        if file and best_names == [name]:
            files.append(file)
        else:
            missing.append(name)
    refuse_labels_without_photos(missing, images)
    return files


def read_coco(images: Path, path: Path, classes: ModelClasses) -> Dataset:
    """Read a COCO file and find its photos. Classes are matched to the model's by name."""
    truth = read_ground_truth(path)
    files = _find_photos(images, [image.file_name for image in truth.images], path)
    photos = {
        image.id: Photo(file, size=(image.height or 0, image.width or 0))
        for image, file in zip(truth.images, files, strict=True)
    }
    names = {category.id: category.name for category in truth.categories}
    for label in truth.annotations:
        if label.image_id not in photos:
            raise InputError(
                f"{path} has a label for the image {label.image_id!r}, which is not among its "
                "`images`. Add the image, or remove the label."
            )
        if label.category_id not in names:
            raise InputError(
                f"{path} has a label for the category {label.category_id!r}, which is not among "
                "its `categories`. Add the category, or remove the label."
            )
    classes.warn_of_unused(names.values())
    used_names = sorted({names[label.category_id] for label in truth.annotations})
    numbers = classes.by_name(used_names, path)
    for label in truth.annotations:
        entry = label.model_dump(mode="json", exclude={"image_id"}, exclude_none=True)
        entry["category_id"] = numbers[names[label.category_id]]
        photos[label.image_id].objects.append(entry)
    # pycocotools breaks ties between scores by the order of the image ids, so the photos keep that
    # order. Numbers sort before strings, because the two cannot be compared.
    ids = sorted(photos, key=lambda image_id: (isinstance(image_id, str), image_id))
    class_names = {number: name for name, number in numbers.items()}
    return Dataset([photos[image_id] for image_id in ids], class_names)
