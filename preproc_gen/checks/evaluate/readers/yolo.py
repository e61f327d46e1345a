"""This module reads YOLO labels: a text file for each photo, with a line for each object.

A line has a class number, and then a box, a box with keypoints, or a polygon. Coordinates are
fractions of the photo's width and height.
"""

from pathlib import Path
from typing import Any

import numpy as np

from preproc_gen.checks.evaluate.dataset import (
    GIVE_LABELS_ADVICE,
    Dataset,
    MatchByNumber,
    ModelClasses,
    Photo,
    refuse_labels_without_photos,
)
from preproc_gen.checks.evaluate.readers.yolo_layout import (
    SetDescription,
    describe_set,
    labels_path_for,
    validation_photos,
)
from preproc_gen.client.folders import files_in, find_images
from preproc_gen.protocol.errors import InputError, listing
from preproc_gen.spec.files import read_text

# Tools put these files among the labels, although they label no photo.
_NOT_LABELS = ("classes.txt", "train.txt", "val.txt", "valid.txt", "test.txt")
# Tools round coordinates, so a fraction may lie this far outside the photo.
_COORDINATE_TOLERANCE = 0.01

# The number of keypoints, and the number of values for each: 2, or 3 with a visibility flag.
KeypointShape = tuple[int, int]


def read_yolo(images: Path | None, annotations: Path, classes: ModelClasses) -> Dataset:
    """Read a YOLO set from its data.yaml, its obj.data or its folder of labels."""
    description = describe_set(annotations)
    label_files = _find_label_files(images, annotations, description)
    keypoint_shape = _keypoint_shape(description)
    photos = []
    # For each class number in the set: the first file that uses it, for error messages.
    first_uses: dict[int, Path] = {}
    for path, label_file in label_files.items():
        objects = _read_objects(label_file, keypoint_shape) if label_file else []
        photos.append(Photo(path, objects))
        for label in objects:
            first_uses.setdefault(label["category_id"], label_file or path)

    model_numbers, matched_by_number = _match_classes(first_uses, description, classes)
    for photo in photos:
        for label in photo.objects:
            label["category_id"] = model_numbers[label["category_id"]]
    names = {}
    for number, model_number in model_numbers.items():
        if description.names:
            names[model_number] = description.names[number]
        else:
            names[model_number] = classes.name_of(model_number)
    notes = []
    if unlabelled := [path.name for path, label_file in label_files.items() if not label_file]:
        notes.append(f"Photos with no label file count as empty scenes: {listing(unlabelled)}.")
    if matched_by_number:
        notes.append(matched_by_number.note)
    elif description.names:
        notes.append(f"Classes are matched by their names in {description.origin}.")
    return Dataset(photos, names, notes, matched_by_number)


def _find_label_files(
    images: Path | None, annotations: Path, description: SetDescription
) -> dict[Path, Path | None]:
    """Return every photo of the set, with its label file if it has one."""
    label_files: dict[Path, Path | None] = {}
    # A source is either a folder or a list of photos.
    photo_sources = [images] if images else validation_photos(description)
    for photo_source in photo_sources:
        if isinstance(photo_source, list):
            label_files |= {photo: _label_file_near(photo) for photo in photo_source}
        elif annotations.is_dir():
            label_files |= _pair_with_labels(photo_source, annotations)
        else:
            labels = _find_labels_folder(photo_source, description.origin)
            label_files |= _pair_with_labels(photo_source, labels)
    return label_files


def _match_classes(
    first_uses: dict[int, Path], description: SetDescription, classes: ModelClasses
) -> tuple[dict[int, int], MatchByNumber | None]:
    """Map the set's class numbers to the model's. If names could not be used, also say why."""
    # Without a file of names, a class is called by its number, which --class-map can rename.
    names = {number: str(number) for number in sorted(first_uses)}
    if description.names:
        for number in names:
            if number >= len(description.names):
                raise InputError(
                    f"{first_uses[number]} has class {number}, but {description.origin} names only "
                    f"{len(description.names)} classes. Correct one of the two files."
                )
            names[number] = description.names[number]
    classes.warn_of_unused(description.names or names.values())
    is_mapped = any(name in classes.class_map for name in names.values())
    if is_mapped or (classes.labels and description.names):
        by_name = classes.by_name(names.values(), description.origin)
        return {number: by_name[name] for number, name in names.items()}, None

    reasons, fixes = [], []
    if not description.names:
        reasons.append("the labels have no class names")
        fixes.append("Put a classes.txt or a data.yaml with the names beside the labels")
    if not classes.labels:
        reasons.append("the model has no class names")
        fixes.append(GIVE_LABELS_ADVICE)
    numbers = {number: classes.by_number(number, first_uses[number]) for number in names}
    return numbers, MatchByNumber(" and ".join(reasons), ". ".join(fixes))


def _text_files_in(folder: Path) -> list[Path]:
    files = files_in(folder) if folder.is_dir() else []
    return [
        file
        for file in files
        if file.suffix.lower() == ".txt" and not file.name.startswith("README")
    ]


def _find_labels_folder(images: Path, origin: Path) -> Path:
    for folder in (labels_path_for(images), origin.parent / "labels", images):
        if _text_files_in(folder):
            return folder
    raise InputError(
        f"No .txt labels are in {labels_path_for(images)}. Give their folder as --annotations."
    )


def _label_file_near(photo: Path) -> Path | None:
    for path in (labels_path_for(photo), photo):
        if path.with_suffix(".txt").is_file():
            return path.with_suffix(".txt")
    return None


def _pair_with_labels(images: Path, labels: Path) -> dict[Path, Path | None]:
    """Return each photo's label file, which has the same relative path apart from its extension."""

    def relative_stem(path: Path, root: Path) -> Path:
        return path.relative_to(root).with_suffix("")

    photos: dict[Path, Path] = {}
    for photo in find_images([images]):
        first_photo = photos.setdefault(relative_stem(photo, images), photo)
        if first_photo != photo:
            raise InputError(f"{first_photo} and {photo} would share one label file. Rename one.")
    label_files = {relative_stem(file, labels): file for file in _text_files_in(labels)}
    without_photo = [file for name, file in label_files.items() if name not in photos]
    refuse_labels_without_photos(
        [file for file in without_photo if file.name.lower() not in _NOT_LABELS], images
    )
    return {photo: label_files.get(name) for name, photo in photos.items()}


def _keypoint_shape(description: SetDescription) -> KeypointShape | None:
    shape = description.settings.get("kpt_shape")
    if shape is None:
        return None
    # `parse_yaml` leaves numbers as strings.
    if isinstance(shape, list) and shape[1:] in (["2"], ["3"]) and str(shape[0]).isdecimal():
        return int(shape[0]), int(shape[1])
    raise InputError(
        f"{description.origin}: kpt_shape must be a count and then 2 or 3, such as [17, 3], but it "
        f"is {shape}."
    )


def _read_objects(file: Path, keypoint_shape: KeypointShape | None) -> list[dict[str, Any]]:
    return [
        _parse_object(line, keypoint_shape, f"{file}, line {line_number}")
        for line_number, line in enumerate(read_text(file).splitlines(), 1)
        if line.strip()
    ]


def _parse_object(line: str, keypoint_shape: KeypointShape | None, origin: str) -> dict[str, Any]:
    """Return one line as a COCO annotation, with coordinates that are still fractions."""
    value_count, expected_form = 4, "a box (cx cy w h) or a polygon"
    if keypoint_shape:
        value_count += keypoint_shape[0] * keypoint_shape[1]
        expected_form = f"a box and {keypoint_shape[0]} keypoints"
    malformed = InputError(
        f"{origin}: expected a class number and then {expected_form}, with spaces between, but "
        f"found '{line.strip()[:60]}'."
    )
    try:
        class_number, *values = map(float, line.split())
    except ValueError:
        raise malformed from None
    is_polygon = not keypoint_shape and len(values) >= 6 and len(values) % 2 == 0
    is_class_number = class_number >= 0 and class_number.is_integer()
    if not is_class_number or not (is_polygon or len(values) == value_count):
        raise malformed
    fractions = np.array(values if is_polygon else values[:4])
    is_inside = np.abs(fractions - fractions.clip(0, 1)) <= _COORDINATE_TOLERANCE + 1e-9
    if not is_inside.all() or not np.isfinite(values).all():
        raise InputError(
            f"{origin}: the coordinates must be fractions of the photo, from 0 to 1. Divide pixel "
            "coordinates by the photo's width and height."
        )
    label: dict[str, Any] = {"category_id": int(class_number), "iscrowd": 0}
    if is_polygon:
        corners = fractions.reshape(-1, 2)
        top_left, size = corners.min(axis=0), np.ptp(corners, axis=0)
        return label | {"bbox": [*top_left, *size], "segmentation": [values]}
    centre, size = fractions[:2], fractions[2:]
    label["bbox"] = [*(centre - size / 2), *size]
    if keypoint_shape:
        keypoints = np.reshape(values[4:], keypoint_shape)
        if keypoint_shape[1] == 2:
            # Without a flag, a negative coordinate marks a keypoint that was not labelled.
            # COCO's flag is 2 for a visible keypoint, and 0 for one that is not labelled.
            visibility = np.where((keypoints >= 0).all(axis=1), 2, 0)
            keypoints = np.column_stack([keypoints, visibility])
        label["keypoints"] = keypoints.ravel().tolist()
    return label
