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
    """Return the ids from the annotations, or else from file names and COCO's own categories."""
    image_ids: dict[Path, Any] = {
        photo: int(photo.stem) if photo.stem.isdecimal() else photo.stem for photo in photos
    }
    category_ids = None
    if annotations is None:
        if list(classes.labels or ()) == list(coco_categories()):
            category_ids = dict(enumerate(coco_categories().values()))
    elif annotations.suffix.lower() == ".json":
        truth = read_ground_truth(annotations)
        ids_by_name = {image.file_name: image.id for image in truth.images}
        listed = ListedPaths(ids_by_name)
        image_ids = {
            photo: ids_by_name[_listed_name(photo, listed, annotations)] for photo in photos
        }
        names = {category.id: category.name for category in truth.categories}
        category_ids = _category_ids(names, classes, annotations)
    elif (yolo_names := describe_set(annotations).names) and classes.labels:
        category_ids = _category_ids(dict(enumerate(yolo_names)), classes, annotations)
    else:
        warn(
            f"{annotations if classes.labels else 'The model'} has no class names, so each "
            "category id is the model's class number. To match classes by name, give both names."
        )
    image_id, count = Counter(image_ids.values()).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"Each image needs its own COCO id, but {count} images would get the id {image_id}. "
            "Rename them, or give --annotations that list them."
        )
    return CocoIds(image_ids, category_ids)


def _listed_name(photo: Path, listed: ListedPaths, annotations: Path) -> str:
    """Return the one name under which the annotations list a photo."""
    names = listed.names_for(photo)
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
    """Return the set's id for each of the model's class numbers, given the set's names by id."""
    classes.warn_of_unused(names.values())
    shared = {category_id: name for category_id, name in names.items() if classes.knows(name)}
    # If no class is shared, by_name raises the error that names one and says what to do.
    numbers = classes.by_name((shared or names).values(), annotations)
    if unknown := [name for category_id, name in names.items() if category_id not in shared]:
        warn(
            f"The model has no class for {listing(unknown)} of {annotations}. If it has another "
            "name for one, give --class-map."
        )
    return {numbers[name]: category_id for category_id, name in shared.items()}
