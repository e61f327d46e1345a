"""This package reads labelled sets: COCO JSON, YOLO text files, and a folder for each class."""

from pathlib import Path

from preproc_gen.checks.evaluate.dataset import Dataset, ModelClasses
from preproc_gen.checks.evaluate.readers.coco import read_coco
from preproc_gen.checks.evaluate.readers.folders import read_folders
from preproc_gen.checks.evaluate.readers.yolo import read_yolo
from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import real_path


def read_dataset(
    images: Path | None, annotations: Path | None, classes: ModelClasses, is_detector: bool
) -> Dataset:
    """Read the set that --images and --annotations name, for a detector or a classifier."""
    if not is_detector:
        folder = images or annotations
        names_two_paths = images and annotations and real_path(images) != real_path(annotations)
        if folder is None or names_two_paths or not folder.is_dir():
            raise InputError(
                "A classifier is scored on a folder for each class. Give the folder above those "
                "as --images, and no --annotations."
            )
        return read_folders(folder, classes)
    if annotations is None:
        raise InputError("Add --annotations: COCO JSON, a data.yaml, or a folder of YOLO labels.")
    if images and not images.is_dir():
        raise InputError(f"--images {images} is not a folder. Check the path.")
    if annotations.suffix.lower() != ".json":
        dataset = read_yolo(images, annotations, classes)
    elif images:
        dataset = read_coco(images, annotations, classes)
    else:
        raise InputError(f"Add --images, the folder of the photos that {annotations} lists.")
    if not any(photo.objects for photo in dataset.photos):
        raise InputError(f"{annotations} labels no object in these photos. Check both paths.")
    return dataset
