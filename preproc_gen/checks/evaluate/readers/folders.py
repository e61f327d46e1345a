"""This module reads a classifier's set, which has a folder of photos for each class."""

import re
from pathlib import Path

from preproc_gen.checks.evaluate.dataset import (
    GIVE_LABELS_ADVICE,
    Dataset,
    MatchByNumber,
    ModelClasses,
    Photo,
)
from preproc_gen.client.folders import find_images
from preproc_gen.protocol.errors import InputError, listing


def read_folders(root: Path, classes: ModelClasses) -> Dataset:
    """Read the photos under `root`. Each photo's class is the name of its top folder."""
    files = find_images([root])
    if files_without_class := [file.name for file in files if file.parent == root]:
        raise InputError(
            f"Each photo must be in the folder of its class, but {root} itself holds "
            f"{listing(files_without_class)}. Move them."
        )
    folder_of = {file: file.relative_to(root).parts[0] for file in files}
    folders = sorted(set(folder_of.values()))
    classes.warn_of_unused(folders)
    numbers, matched_by_number = _class_numbers(folders, root, classes)
    photos = [Photo(file, class_number=numbers[folder]) for file, folder in folder_of.items()]
    names = {number: classes.name_of(number) for number in numbers.values()}
    notes = [matched_by_number.note] if matched_by_number else []
    return Dataset(photos, names, notes, matched_by_number)


def _class_numbers(
    folders: list[str], root: Path, classes: ModelClasses
) -> tuple[dict[str, int], MatchByNumber | None]:
    """Return the model's class number for each folder, and why any had to be matched by number."""
    labels = classes.labels or ()
    # Matching by number would ignore --class-map, so a mapped folder makes all of them need names.
    is_mapped = any(folder in classes.class_map for folder in folders)
    if is_mapped or (labels and all(map(classes.has_class, folders))):
        return classes.by_name(folders, root), None
    fix = GIVE_LABELS_ADVICE + ", spelled as the folders are"
    if labels:
        fix = (
            f"Name each folder after its class, or map it, as in --class-map {folders[0]}=NAME, or "
            "generate with --labels that list the folders' names in the order of the outputs"
        )
    if all(name.isdecimal() for name in folders):
        numbers = {name: classes.by_number(int(name), root / name) for name in folders}
        return numbers, MatchByNumber("the folders' names are numbers", fix)
    are_wordnet_ids = all(re.fullmatch(r"n\d{8}", name) for name in folders)
    has_every_class = len(folders) == (len(labels) or classes.count)
    has_no_names_to_match = not labels or (are_wordnet_ids and folders[0] not in labels)
    if has_every_class and has_no_names_to_match:
        cause = "the folders' names are WordNet ids" if labels else "the model has no class names"
        reason = f"{cause}, so the folders were numbered in sorted order as ImageFolder does"
        return {name: number for number, name in enumerate(folders)}, MatchByNumber(reason, fix)
    # This raises the error that names the first folder that the model does not know.
    return classes.by_name(folders, root), None
