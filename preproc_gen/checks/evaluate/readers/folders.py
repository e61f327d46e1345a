"""A folder for each class."""

import re
from pathlib import Path

from preproc_gen.checks.evaluate.dataset import Dataset, ModelClasses, Photo
from preproc_gen.client.folders import find_images
from preproc_gen.protocol.errors import InputError, listing


def read_folders(root: Path, classes: ModelClasses) -> Dataset:
    files = find_images([root])
    if loose := [file.name for file in files if file.parent == root]:
        raise InputError(f"{root} has photos in no class's folder: {listing(loose)}. Move them.")
    folders, notes = sorted({file.relative_to(root).parts[0] for file in files}), []
    labels = classes.labels or ()
    classes.warn_of_unused(folders)
    synsets = all(re.fullmatch(r"n\d{8}", name) for name in folders) and folders[0] not in labels
    if labels and all(map(classes.knows, folders)):
        numbers = classes.by_name(folders, root)
    elif all(name.isdecimal() for name in folders) and not set(folders) <= set(labels):
        numbers = {name: classes.by_number(int(name), root / name) for name in folders}
        notes.append("The folders' names were read as class numbers.")
    elif (synsets or not labels) and len(folders) == (len(labels) or classes.count):
        numbers = {name: number for number, name in enumerate(folders)}
        notes.append("The classes are numbered in the folders' sorted order, as by ImageFolder.")
    else:
        numbers = classes.by_name(folders, root)
    photos = [Photo(file, number=numbers[file.relative_to(root).parts[0]]) for file in files]
    return Dataset(photos, {number: classes.name_of(number) for number in numbers.values()}, notes)
