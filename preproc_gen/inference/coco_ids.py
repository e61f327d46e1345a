"""The ids of the photos and the classes in a COCO results file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.dataset import ModelClasses
from preproc_gen.checks.evaluate.readers.coco import read_truth
from preproc_gen.checks.evaluate.readers.paths import Listed
from preproc_gen.checks.evaluate.readers.yolo_layout import describe_set
from preproc_gen.inference.output.coco import CocoIds
from preproc_gen.protocol.errors import InputError, listing, warn
from preproc_gen.spec.files import coco_categories


def coco_ids(files: Sequence[Path], classes: ModelClasses, annotations: Path | None) -> CocoIds:
    images: dict[Path, Any] = {
        file: int(file.stem) if file.stem.isdecimal() else file.stem for file in files
    }
    if annotations is None:
        is_coco = list(classes.labels or ()) == list(coco_categories())
        categories = dict(enumerate(coco_categories().values())) if is_coco else None
    elif annotations.suffix.lower() == ".json":
        truth = read_truth(annotations)
        ids = {image.file_name: image.id for image in truth.images}
        listed = Listed(image.file_name for image in truth.images)
        images = {file: ids[_entry_of(file, listed, annotations)] for file in files}
        names = {each.id: each.name for each in truth.categories}
        categories = _categories(names, classes, annotations)
    else:
        numbered: dict[Any, str] = dict(enumerate(describe_set(annotations).names or ()))
        categories = _categories(numbered, classes, annotations)
    image_id, count = Counter(images.values()).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} images would get the COCO id {image_id}. Rename them.")
    return CocoIds(images, categories)


def _entry_of(file: Path, listed: Listed, annotations: Path) -> str:
    names = listed.best_for(file)
    if not names:
        raise InputError(f"{annotations} does not list '{file.name}'. Add it, or rename it.")
    if names[1:]:
        raise InputError(
            f"{file} may be {' or '.join(names[:2])} of {annotations}. Put it in the folder that "
            "its entry names."
        )
    return names[0]


def _categories(
    names: Mapping[Any, str], classes: ModelClasses, annotations: Path
) -> dict[int, Any] | None:
    """`names` are the set's, by their ids."""
    classes.warn_of_unused(names.values())
    if not classes.labels or not names:
        warn(
            f"Classes are matched by number, as {annotations if classes.labels else 'the model'} "
            "names none. If the two orders differ, the categories are wrong."
        )
        return (
            dict(enumerate(sorted(names, key=lambda each: (isinstance(each, str), each)))) or None
        )
    known = {key: name for key, name in names.items() if classes.knows(name)}
    # With none in common, this names the first and says what to do.
    numbers = classes.by_name((known or names).values(), annotations)
    if unknown := [name for key, name in names.items() if key not in known]:
        warn(f"The model has no class for {listing(unknown)} of {annotations}. See --class-map.")
    return {numbers[name]: key for key, name in known.items()}
