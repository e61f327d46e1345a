"""COCO's JSON, YOLO's text files, and a folder for each class."""

from pathlib import Path

from preproc_gen.checks.evaluate.dataset import Dataset, ModelClasses
from preproc_gen.checks.evaluate.readers.coco import read_coco
from preproc_gen.checks.evaluate.readers.folders import read_folders
from preproc_gen.checks.evaluate.readers.yolo import read_yolo
from preproc_gen.protocol.errors import InputError
from preproc_gen.spec.files import real_path


def read_dataset(
    images: Path | None, annotations: Path | None, classes: ModelClasses, locates: bool
) -> Dataset:
    if not locates:
        folder = images or annotations
        if (
            folder is None
            or real_path(annotations or folder) != real_path(folder)
            or not folder.is_dir()
        ):
            raise InputError(
                "A classifier is scored on a folder for each class. Give the folder above those "
                "as --images, and no --annotations."
            )
        return read_folders(folder, classes)
    if annotations is None:
        raise InputError("Add --annotations: COCO JSON, a data.yaml, or a folder of YOLO's labels.")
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
