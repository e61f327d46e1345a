"""YOLO's text labels: a class, then a box, a box with keypoints, or a polygon, in fractions."""

from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.client.folders import find_images
from preproc_gen.errors import InputError
from preproc_gen.evaluate.dataset import Dataset, ModelClasses, Photo, listing, refuse_missing
from preproc_gen.files import parse_yaml, read_bytes, read_text
from preproc_gen.resolve.labels import names_in_order, read_labels

_SETTINGS, _NAMES = ("data.yaml", "data.yml", "dataset.yaml", "names.yaml"), "classes.txt"


def read_yolo(images: Path | None, annotations: Path, classes: ModelClasses) -> Dataset:
    labels = annotations if annotations.is_dir() else None
    file = annotations
    if labels:
        folders = [labels, *labels.absolute().parents[:2]]
        file = next(
            (at / name for at in folders for name in _SETTINGS if (at / name).is_file()), labels
        )
    settings = {} if file == labels else parse_yaml(read_bytes(file), str(file))
    if not isinstance(settings, dict) or (file != labels and "names" not in settings):
        raise InputError(f"{file} is not a data.yaml: it lacks `names`. Add them.")
    images = images or _validation_images(file, settings)
    labels = labels or _labels_beside(images, file)

    names: Any = settings.get("names")
    if isinstance(names, dict):
        names = names_in_order(names, str(file))
    elif names is None and (labels / _NAMES).is_file():
        names, file = read_labels(str(labels / _NAMES), Path()), labels / _NAMES
    photos, notes = _photos(images, labels, _keypoint_shape(settings, file))

    used: dict[int, Path] = {}
    for photo in photos:
        for each in photo.objects:
            used.setdefault(each["category_id"], labels / f"{_key(photo.path, images)}.txt")
    numbers = {}
    for number, where in sorted(used.items()):
        if names and number >= len(names):
            raise InputError(f"{where} has class {number}, and {file} names only {len(names)}.")
        if names and classes.labels:
            (numbers[number],) = classes.by_name([str(names[number])], file).values()
        else:
            numbers[number] = classes.by_number(number, where)
    for photo in photos:
        for each in photo.objects:
            each["category_id"] = numbers[each["category_id"]]
    named = {
        own: str(names[number]) if names else classes.name_of(own)
        for number, own in numbers.items()
    }
    return Dataset(photos, named, notes)


def _validation_images(file: Path, settings: dict[str, Any]) -> Path:
    listed = settings.get("val")
    if isinstance(listed, str):
        root = file.parent / str(settings.get("path") or "")
        # Roboflow's exports begin with a `../` that leads nowhere.
        for folder in (root / listed, file.parent / listed.removeprefix("../")):
            if folder.is_dir():
                return folder
    raise InputError(f"{file} leads to no one folder of validation photos. Add --images.")


def _labels_beside(images: Path, file: Path) -> Path:
    parts = list(images.absolute().parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    for folder in (Path(*parts), file.parent / "labels"):
        if any(folder.rglob("*.txt")):
            return folder
    raise InputError(f"No .txt labels are in {Path(*parts)}. Give their folder as --annotations.")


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


def _photos(
    images: Path, labels: Path, points: tuple[int, int] | None
) -> tuple[list[Photo], list[str]]:
    photos: dict[str, Photo] = {}
    for path in find_images([images]):
        if (first := photos.setdefault(_key(path, images), Photo(path))).path != path:
            raise InputError(f"{first.path} and {path} would share one label file. Rename one.")
    files = {
        _key(path, labels): path
        for path in sorted(labels.rglob("*"))
        if path.suffix.lower() == ".txt" and path.name != _NAMES and not path.name.startswith(".")
    }
    refuse_missing([path for key, path in files.items() if key not in photos], images)
    for key, path in files.items():
        for line, text in enumerate(read_text(path).splitlines(), 1):
            if text.strip():
                photos[key].objects.append(_object(text, points, f"{path}, line {line}"))
    bare = [photo.path.name for key, photo in photos.items() if key not in files]
    notes = [f"Photos with no label file count as empty scenes: {listing(bare)}."] * bool(bare)
    return list(photos.values()), notes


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
