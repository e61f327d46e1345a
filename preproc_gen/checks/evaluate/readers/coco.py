"""COCO's ground truth."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from preproc_gen.checks.evaluate.dataset import Dataset, ModelClasses, Photo, refuse_missing
from preproc_gen.checks.evaluate.readers.paths import Listed, found_in
from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import read_json

Id = int | str
Extent = Annotated[float, Field(ge=0)]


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
    bbox: tuple[float, float, Extent, Extent]
    area: float | None = None
    iscrowd: int = 0
    segmentation: list[list[float]] | _RunLengths | None = None
    keypoints: list[float] | None = None


class _Category(_Entry):
    id: Id
    name: str


class Truth(_Entry):
    images: list[_Image]
    # A test set's file has none.
    annotations: list[_Annotation] = []
    categories: list[_Category]


def read_truth(path: Path) -> Truth:
    try:
        truth = Truth.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][:4]))
        raise InputError(f"{path} is not COCO ground truth: {place}: {problem['msg']}.") from error
    for kind, entries in (("image", truth.images), ("category", truth.categories)):
        for key, count in Counter(entry.id for entry in entries).items():
            if count > 1:
                raise InputError(f"{path} gives the {kind} id {key} twice. Keep one.")

    return truth


def _files_of(images: Path, names: list[str], origin: Path) -> list[Path]:
    listed, files = Listed(names), {name: found_in(images, name) for name in names}
    owners = {name: listed.best_for(file) if file else [] for name, file in files.items()}
    for name, claimants in owners.items():
        if claimants[1:]:
            raise InputError(
                f"{files[name]} may be {' or '.join(claimants[:2])} of {origin}. Give the folder "
                "that those paths start from as --images, and list each photo once."
            )
    refuse_missing([name for name in names if owners[name] != [name]], images)
    return [files[name] or images for name in names]


def read_coco(images: Path, path: Path, classes: ModelClasses) -> Dataset:
    truth = read_truth(path)
    files = _files_of(images, [image.file_name for image in truth.images], path)
    photos = {
        image.id: Photo(file, size=(image.height or 0, image.width or 0))
        for image, file in zip(truth.images, files, strict=True)
    }
    names = {category.id: category.name for category in truth.categories}
    for each in truth.annotations:
        for kind, key, known in (
            ("image", each.image_id, photos),
            ("category", each.category_id, names),
        ):
            if key not in known:
                raise InputError(
                    f"{path} has a label for the {kind} {key!r}, which it does not list."
                )
    classes.warn_of_unused(names.values())
    numbers = classes.by_name(sorted({names[each.category_id] for each in truth.annotations}), path)
    for each in truth.annotations:
        entry: dict[str, Any] = each.model_dump(
            mode="json", exclude={"image_id"}, exclude_none=True
        )
        photos[each.image_id].objects.append(
            entry | {"category_id": numbers[names[each.category_id]]}
        )
    # pycocotools breaks ties between scores by the order of the ids.
    ordered = [photos[key] for key in sorted(photos, key=lambda key: (isinstance(key, str), key))]
    return Dataset(ordered, {number: name for name, number in numbers.items()})
