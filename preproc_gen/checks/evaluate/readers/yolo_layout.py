"""This module finds a YOLO set's class names and photos, which each tool keeps in its own way."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.readers.paths import find_in
from preproc_gen.client.folders import find_images
from preproc_gen.models.labels import names_in_order, read_labels
from preproc_gen.protocol.errors import InputError, listing
from preproc_gen.spec.files import parse_yaml, read_bytes, read_text

_YAML_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "names.yaml")
# Label Studio and LabelImg write the first, CVAT and Darknet the second, and Roboflow the third.
_NAME_FILE_PATTERNS = ("classes.txt", "*.names", "_darknet.labels")


@dataclass(frozen=True)
class SetDescription:
    """Holds a set's class names and settings."""

    # The file that they come from, or the folder of labels if there is no such file.
    origin: Path
    settings: dict[str, Any]
    names: list[str] | None


def describe_set(annotations: Path) -> SetDescription:
    """Read a data.yaml or Darknet's obj.data, or find the names in or above a folder of labels."""
    if not annotations.is_dir():
        is_darknet = annotations.suffix.lower() == ".data"
        return _read_darknet_data(annotations) if is_darknet else _read_data_yaml(annotations)
    folders = [annotations, *annotations.absolute().parents[:2]]
    for folder in folders:
        for name in _YAML_NAMES:
            if (folder / name).is_file():
                return _read_data_yaml(folder / name)
    for folder in folders:
        files = [file for pattern in _NAME_FILE_PATTERNS for file in sorted(folder.glob(pattern))]
        name_lists = [read_labels(file.name, folder) for file in files]
        if any(names != name_lists[0] for names in name_lists):
            raise InputError(f"{listing(files)} name the classes differently. Keep the right one.")
        if files:
            return SetDescription(files[0], {}, name_lists[0])
    return SetDescription(annotations, {}, None)


def _read_data_yaml(file: Path) -> SetDescription:
    # CVAT's XML export would give a confusing YAML error, so it is not parsed.
    settings = parse_yaml(read_bytes(file), str(file)) if file.suffix.lower() != ".xml" else None
    if not isinstance(settings, dict) or not settings.get("names"):
        raise InputError(
            f"{file} is not a data.yaml: it lacks `names`. Add them, or export the labels in "
            "YOLO's or COCO's format."
        )
    return SetDescription(file, settings, names_in_order(settings["names"], str(file)))


def _read_darknet_data(file: Path) -> SetDescription:
    entries = dict(re.findall(r"^\s*(\w+)\s*=\s*(.*\S)", read_text(file), re.MULTILINE))
    names_file = _locate(file.parent, entries.get("names", ""))
    if not names_file:
        raise InputError(f"The `names =` line of {file} must name a file that exists. Correct it.")
    return SetDescription(file, {"val": entries.get("valid")}, read_labels(str(names_file), Path()))


def _locate(folder: Path, name: str) -> Path | None:
    """Find a path that may begin with a tool's own folders, such as `../` or `data/`."""
    if name and (folder / name).exists():
        return folder / name
    return find_in(folder, name)


def validation_photos(description: SetDescription) -> list[Path | list[Path]]:
    """Return each source of validation photos: a folder, or the photos that a text file lists."""
    file, entries = description.origin, description.settings.get("val")
    root = file.parent / str(description.settings.get("path") or "")
    if not isinstance(entries, list):
        entries = [entries]
    names = [str(entry) for entry in entries if entry]
    if not names:
        raise InputError(f"{file} does not say where the validation photos are. Add --images.")
    sources: list[Path | list[Path]] = []
    for name in names:
        path = root / name if (root / name).exists() else _locate(file.parent, name)
        if path is None:
            raise InputError(
                f"{file} has its validation photos at {name}, which does not exist. Correct that "
                "path, or add --images."
            )
        sources.append(path if path.is_dir() else _read_photo_list(path))
    return sources


def _read_photo_list(file: Path) -> list[Path]:
    names = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    photos = {name: _locate(file.parent, name) for name in names}
    if missing := [name for name, photo in photos.items() if not photo]:
        raise InputError(
            f"{file} lists photos that do not exist: {listing(missing)}. Add them, or remove those "
            "lines."
        )
    return find_images(filter(None, photos.values()))


def labels_path_for(path: Path) -> Path:
    """Return the path with its last `images` folder changed to `labels`, if it has one."""
    parts = list(path.absolute().parts)
    for index in reversed(range(len(parts))):
        if parts[index] == "images":
            parts[index] = "labels"
            return Path(*parts)
    return path
