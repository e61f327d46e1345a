"""COCO's ground truth."""

from collections import Counter
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from preproc_gen.errors import InputError
from preproc_gen.evaluate.dataset import Dataset, ModelClasses, Photo, refuse_missing
from preproc_gen.files import read_json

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


class _Truth(_Entry):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(images: Path, path: Path, classes: ModelClasses) -> Dataset:
    try:
        truth = _Truth.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][:4]))
        raise InputError(f"{path} is not COCO ground truth: {place}: {problem['msg']}.") from error
    for kind, entries in (("image", truth.images), ("category", truth.categories)):
        for key, count in Counter(entry.id for entry in entries).items():
            if count > 1:
                raise InputError(f"{path} gives the {kind} id {key} twice. Keep one.")

    photos = {
        image.id: Photo(_found(images, image.file_name), size=(image.height or 0, image.width or 0))
        for image in truth.images
    }
    refuse_missing(
        [each.file_name for each in truth.images if not photos[each.id].path.is_file()], images
    )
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


def _found(images: Path, name: str) -> Path:
    """Labelling tools write a path from their own root, with either kind of slash."""
    parts = PureWindowsPath(name).parts
    inside = [part for part in parts if part != ".." and "\\" not in part]
    endings = [images.joinpath(*inside[start:]) for start in range(len(inside))]
    return next((each for each in endings if each.is_file()), images / name)
