"""Where a YOLO set keeps its class names and its photos. Each labelling tool has its own way."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preproc_gen.checks.evaluate.readers.paths import found_in
from preproc_gen.client.folders import find_images
from preproc_gen.models.labels import names_in_order, read_labels
from preproc_gen.protocol.errors import InputError, listing
from preproc_gen.spec.files import parse_yaml, read_bytes, read_text

_SETTINGS = ("data.yaml", "data.yml", "dataset.yaml", "names.yaml")
# Of Label Studio and LabelImg; CVAT and Darknet; and Roboflow.
_NAME_FILES = ("classes.txt", "*.names", "_darknet.labels")


@dataclass(frozen=True)
class Description:
    # The file that says so, or the folder of labels where none does.
    origin: Path
    settings: dict[str, Any]
    names: list[str] | None


def describe_set(annotations: Path) -> Description:
    """From a data.yaml, Darknet's obj.data, or what lies in or above a folder of labels."""
    if annotations.suffix.lower() == ".data" and not annotations.is_dir():
        return _from_darknet(annotations)
    if not annotations.is_dir():
        return _from_yaml(annotations)
    folders = [annotations, *annotations.absolute().parents[:2]]
    for file in (folder / name for folder in folders for name in _SETTINGS):
        if file.is_file():
            return _from_yaml(file)
    for folder in folders:
        files = [file for pattern in _NAME_FILES for file in sorted(folder.glob(pattern))]
        lists = [read_labels(file.name, folder) for file in files]
        if any(names != lists[0] for names in lists):
            raise InputError(f"{listing(files)} name the classes differently. Keep the right one.")
        if files:
            return Description(files[0], {}, lists[0])
    return Description(annotations, {}, None)


def _from_yaml(file: Path) -> Description:
    settings = parse_yaml(read_bytes(file), str(file)) if file.suffix.lower() != ".xml" else None
    if not isinstance(settings, dict) or not settings.get("names"):
        raise InputError(
            f"{file} is not a data.yaml: it lacks `names`. Add them, or export the labels in "
            "YOLO's or COCO's format."
        )
    return Description(file, settings, names_in_order(settings["names"], str(file)))


def _from_darknet(file: Path) -> Description:
    entries = dict(re.findall(r"^\s*(\w+)\s*=\s*(.*\S)", read_text(file), re.MULTILINE))
    names = _located(file.parent, entries.get("names", ""))
    if not names:
        raise InputError(f"{file} leads to no file of names. Correct its `names =` line.")
    return Description(file, {"val": entries.get("valid")}, read_labels(str(names), Path()))


def _located(folder: Path, name: str) -> Path | None:
    """Tools begin a path with folders of their own, such as `../`, `data/` or the set's name."""
    return folder / name if name and (folder / name).exists() else found_in(folder, name)


def validation_photos(described: Description) -> list[Path | list[Path]]:
    """Each is a folder, or the photos that a text file lists."""
    file, listed = described.origin, described.settings.get("val")
    root = file.parent / str(described.settings.get("path") or "")
    places = [
        (root / str(each) if (root / str(each)).exists() else _located(file.parent, str(each)))
        for each in (listed if isinstance(listed, list) else [listed])
        if each
    ]
    if not places or not all(places):
        raise InputError(
            f"{file} leads to no validation photos. Correct its path, or add --images."
        )
    return [each if each.is_dir() else _photos_in_list(each) for each in places if each]


def _photos_in_list(file: Path) -> list[Path]:
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    photos = {line: _located(file.parent, line) for line in lines}
    if missing := [line for line, photo in photos.items() if not photo]:
        raise InputError(f"{file} lists photos that are not there: {listing(missing)}.")
    return find_images(filter(None, photos.values()))


def beside_images(path: Path) -> Path:
    """The same path with its last `images` changed to `labels`, or else the path itself."""
    parts = list(path.absolute().parts)
    if "images" not in parts:
        return path
    parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)
