"""YOLO's text labels: a class, then a box, a box with keypoints, or a polygon, in fractions."""

from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.checks.evaluate.dataset import Dataset, ModelClasses, Photo, refuse_missing
from preproc_gen.checks.evaluate.readers.yolo_layout import (
    Description,
    beside_images,
    describe_set,
    validation_photos,
)
from preproc_gen.client.folders import find_images
from preproc_gen.protocol.errors import InputError, listing
from preproc_gen.spec.files import read_text

_NOT_LABELS = ("classes.txt", "train.txt", "val.txt", "valid.txt", "test.txt")


def read_yolo(images: Path | None, annotations: Path, classes: ModelClasses) -> Dataset:
    described = describe_set(annotations)
    labels = annotations if annotations.is_dir() else None
    files: dict[Path, Path | None] = {}
    for place in [images] if images else validation_photos(described):
        if isinstance(place, Path):
            files |= _label_files(place, labels or _labels_of(place, described.origin))
        else:
            files |= {photo: _label_file(photo) for photo in place}

    points, photos = _keypoint_shape(described.settings, described.origin), []
    used: dict[int, Path] = {}
    for path, file in files.items():
        photos.append(Photo(path, _objects(file, points) if file else []))
        used = {each["category_id"]: file or path for each in photos[-1].objects} | used
    numbers, note = _model_numbers(used, described, classes)
    for photo in photos:
        for each in photo.objects:
            each["category_id"] = numbers[each["category_id"]]
    named = {
        own: described.names[number] if described.names else classes.name_of(own)
        for number, own in numbers.items()
    }
    bare = [path.name for path, file in files.items() if not file]
    notes = [f"Photos with no label file count as empty scenes: {listing(bare)}."] if bare else []
    return Dataset(photos, named, [*notes, note])


def _model_numbers(
    used: dict[int, Path], described: Description, classes: ModelClasses
) -> tuple[dict[int, int], str]:
    """The model's number for each of the set's, and how they were matched."""
    names, origin, numbers = described.names, described.origin, {}
    classes.warn_of_unused(names or ())
    for number, where in sorted(used.items()):
        if names and number >= len(names):
            raise InputError(f"{where} has class {number}, and {origin} names only {len(names)}.")
        if names and classes.labels:
            (numbers[number],) = classes.by_name([names[number]], origin).values()
        else:
            numbers[number] = classes.by_number(number, where)
    if names and classes.labels:
        return numbers, f"Classes are matched by their names in {origin}."
    cure = "Generate it with --labels" if names else "Put a classes.txt or a data.yaml beside them"
    return numbers, (
        f"Classes are matched by number, as the {'model names' if names else 'labels name'} none. "
        f"If the two orders differ, the score is wrong. {cure}."
    )


def _labels_of(images: Path, origin: Path) -> Path:
    for folder in (beside_images(images), origin.parent / "labels", images):
        if any(folder.rglob("*.txt")):
            return folder
    raise InputError(
        f"No .txt labels are in {beside_images(images)}. Give their folder as --annotations."
    )


def _label_file(photo: Path) -> Path | None:
    places = (beside_images(photo).with_suffix(".txt"), photo.with_suffix(".txt"))
    return next((each for each in places if each.is_file()), None)


def _keypoint_shape(settings: dict[str, Any], file: Path) -> tuple[int, int] | None:
    shape = settings.get("kpt_shape")
    if shape is None:
        return None
    if (
        not isinstance(shape, list)
        or shape[1:] not in (["2"], ["3"])
        or not str(shape[0]).isdecimal()
    ):
        raise InputError(f"{file}: kpt_shape is a count and then 2 or 3, such as [17, 3].")
    return int(shape[0]), int(shape[1])


def _key(path: Path, root: Path) -> str:
    return path.relative_to(root).with_suffix("").as_posix()


def _label_files(images: Path, labels: Path) -> dict[Path, Path | None]:
    photos: dict[str, Path] = {}
    for path in find_images([images]):
        if (first := photos.setdefault(_key(path, images), path)) != path:
            raise InputError(f"{first} and {path} would share one label file. Rename one.")
    files = {
        _key(path, labels): path
        for path in sorted(labels.rglob("*"))
        if path.suffix.lower() == ".txt" and not path.name.startswith((".", "README"))
    }
    strays = [path for key, path in files.items() if key not in photos]
    refuse_missing([path for path in strays if path.name.lower() not in _NOT_LABELS], images)
    return {path: files.get(key) for key, path in photos.items()}


def _objects(file: Path, points: tuple[int, int] | None) -> list[dict[str, Any]]:
    lines = enumerate(read_text(file).splitlines(), 1)
    return [_object(text, points, f"{file}, line {line}") for line, text in lines if text.strip()]


def _object(text: str, points: tuple[int, int] | None, place: str) -> dict[str, Any]:
    try:
        number, *values = map(float, text.split())
    except ValueError:
        number, values = -1, []
    is_polygon = not points and len(values) >= 6 and len(values) % 2 == 0
    width = 4 + (points[0] * points[1] if points else 0)
    if not (number >= 0 and number % 1 == 0) or not (is_polygon or len(values) == width):
        form = f"a box and {points[0]} keypoints" if points else "a box (cx cy w h) or a polygon"
        raise InputError(f"{place}: expected a class number and then {form}, with spaces between.")
    fractions = np.array(values if is_polygon else values[:4])
    if not np.all((fractions >= -0.01) & (fractions <= 1.01)) or not np.isfinite(values).all():
        raise InputError(f"{place}: the coordinates must be fractions of the photo, from 0 to 1.")
    found: dict[str, Any] = {"category_id": int(number), "iscrowd": 0}
    if is_polygon:
        corners = fractions.reshape(-1, 2)
        return found | {"bbox": [*corners.min(0), *np.ptp(corners, 0)], "segmentation": [values]}
    found["bbox"] = [*(fractions[:2] - fractions[2:] / 2), *fractions[2:]]
    if points:
        rows = np.reshape(values[4:], points)
        # Without a flag, a point outside the photo is one that was not labelled.
        flags = rows[:, 2:] if points[1] == 3 else 2 * (rows >= 0).all(axis=1, keepdims=True)
        found["keypoints"] = np.hstack([rows[:, :2], flags]).ravel().tolist()
    return found
