"""This module chooses the ids that a COCO results file gives to photos and classes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.dataset import ModelClasses
from preproc_gen.checks.evaluate.readers.coco import read_ground_truth
from preproc_gen.checks.evaluate.readers.paths import ListedPaths
from preproc_gen.checks.evaluate.readers.yolo_layout import describe_set
from preproc_gen.inference.output.coco import CocoIds
from preproc_gen.protocol.errors import InputError, listing, warn
from preproc_gen.spec.files import coco_categories


def coco_ids(photos: Sequence[Path], classes: ModelClasses, annotations: Path | None) -> CocoIds:
    """Choose an image id for each photo, and a category id for each of the model's classes.

    COCO annotations give both kinds of id, and YOLO annotations give only category ids. Otherwise
    an image id is the file's name without its extension, and a category id is the model's class
    number. With no annotations, a model with COCO's 80 classes gets COCO's own category ids.
    """
    image_ids: dict[Path, Any] = {
        photo: int(photo.stem) if photo.stem.isdecimal() else photo.stem for photo in photos
    }
    category_ids = None
    if annotations is None:
        if list(classes.labels or ()) == list(coco_categories()):
            category_ids = dict(enumerate(coco_categories().values()))
    elif annotations.suffix.lower() == ".json":
        ground_truth = read_ground_truth(annotations)
        ids_by_name = {image.file_name: image.id for image in ground_truth.images}
        listed_paths = ListedPaths(ids_by_name)
        image_ids = {
            photo: ids_by_name[_listed_name(photo, listed_paths, annotations)] for photo in photos
        }
        names = {category.id: category.name for category in ground_truth.categories}
        category_ids = _category_ids(names, classes, annotations)
    elif (yolo_names := describe_set(annotations).names) and classes.labels:
        category_ids = _category_ids(dict(enumerate(yolo_names)), classes, annotations)
    else:
        side_without_names = annotations if classes.labels else "The model"
        warn(
            f"{side_without_names} has no class names, so each category id is the model's class "
            "number. To match classes by name, both the model and the annotations need names."
        )
    image_id, count = Counter(image_ids.values()).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"Each image needs its own COCO id, but {count} images would get the id {image_id}. "
            "Rename them, or give --annotations that list them."
        )
    return CocoIds(image_ids, category_ids)


def _listed_name(photo: Path, listed_paths: ListedPaths, annotations: Path) -> str:
    """Return the one name under which the annotations list a photo."""
    names = listed_paths.names_for(photo)
    if not names:
        raise InputError(
            f"{annotations} does not list '{photo.name}'. Add it, or rename the photo."
        )
    if len(names) > 1:
        raise InputError(
            f"{photo} may be {' or '.join(names[:2])} of {annotations}. Put it in the folder that "
            "its entry names."
        )
    return names[0]


def _category_ids(
    names: Mapping[Any, str], classes: ModelClasses, annotations: Path
) -> dict[int, Any]:
    """Return the annotations' category id for each of the model's class numbers.

    `names` holds the annotations' class names, by category id.
    """
    classes.warn_of_unused(names.values())
    shared = {category_id: name for category_id, name in names.items() if classes.has_class(name)}
    # If no class is shared, by_name raises the error that names one and says what to do.
    numbers = classes.by_name((shared or names).values(), annotations)
    if unknown := [name for category_id, name in names.items() if category_id not in shared]:
        warn(
            f"The model has no class for {listing(unknown)} of {annotations}. If it has another "
            "name for one, give --class-map."
        )
    return {numbers[name]: category_id for category_id, name in shared.items()}
