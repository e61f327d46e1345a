"""`eval` reads YOLO labels, COCO JSON and folders of classes."""

import json

import pytest

from preproc_gen.checks.evaluate.dataset import ModelClasses
from preproc_gen.checks.evaluate.readers import read_dataset
from preproc_gen.protocol.errors import InputError
from tests.support import images

CLASSES = ModelClasses(["cat", "hot dog", "no"], 3)
PHOTO = images.photo(16, 16)
SETTINGS = "val: images/val\nnames:\n  0: no\n  1: Hot_Dog\n"
LINES = "1 0.5 0.5 0.2 0.4\n0 0.1 0.1 0.3 0.1 0.3 0.6\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def yolo(folder, files=()):
    """Write and read a small YOLO set, in which `files` add to or replace the usual ones."""
    usual = {"data.yaml": SETTINGS, "images/val/a.jpg": PHOTO, "labels/val/a.txt": LINES}
    write(folder, usual | dict(files))
    return read_dataset(None, folder / "data.yaml", CLASSES, True)


def coco(folder, **changes):
    """Write and read a small COCO set, in which `changes` replace the usual sections."""
    truth = {
        "images": [{"id": 7, "file_name": "C:\\data\\a.jpg"}],
        "annotations": [{"image_id": 7, "category_id": 90, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 1, "name": "unused"}, {"id": 90, "name": "hot dog"}],
    }
    write(folder, {"a.jpg": PHOTO, "truth.json": json.dumps(truth | changes)})
    return read_dataset(folder, folder / "truth.json", CLASSES, True)


def test_yolos_classes_are_matched_by_name_and_a_photo_without_labels_is_named(here):
    dataset = yolo(here, {"images/val/empty.jpg": PHOTO})
    (box, polygon), no_objects = (photo.objects for photo in dataset.photos)
    assert (box["category_id"], polygon["category_id"], no_objects) == (1, 2, [])
    assert box["bbox"] + polygon["bbox"] == pytest.approx([0.4, 0.3, 0.2, 0.4, 0.1, 0.1, 0.2, 0.5])
    assert "empty.jpg" in dataset.notes[0]


def test_files_as_windows_saves_them_read_the_same(here):
    clean = yolo(here)
    saved = {"data.yaml": SETTINGS, "labels/val/a.txt": LINES.replace(" ", "\t") + "\n"}
    saved = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in saved.items()}
    assert yolo(here, saved) == clean


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"labels/val/gone.txt": LINES}, "no image for .*gone.txt"),
        ({"labels/val/a.txt": "5 0.5 0.5 0.1 0.1"}, "a.txt has class 5"),
        ({"data.yaml": SETTINGS.replace("Hot_Dog", "bird")}, "'bird' .* not one of the model's"),
        ({"labels/val/a.txt": "0 120 80 40 40"}, "line 1: .* fractions"),
        ({"labels/val/a.txt": LINES + "0 0,5 0,5 0,1 0,1"}, "line 3: expected"),
        ({"labels/val/a.txt": "0 0.5 0.5 0.1 0.1 0.9"}, "line 1: expected"),
        ({"labels/val/a.txt": ""}, "labels no object"),
        ({"images/val/a.png": PHOTO}, "share one label file"),
    ],
)
def test_a_faulty_yolo_set_gets_a_clear_error(files, words, here):
    with pytest.raises(InputError, match=words):
        yolo(here, files)


def test_cocos_ids_become_the_models_numbers(here):
    (photo,) = coco(here).photos
    assert (photo.path, photo.objects[0]["category_id"]) == (here / "a.jpg", 1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"images": [{"id": 7, "file_name": "b.jpg"}]}, "no image for b.jpg"),
        ({"images": [{"id": 8, "file_name": "a.jpg"}]}, "label for the image 7"),
        ({"categories": [{"id": 90, "name": "bird"}]}, "'bird' .* not one of the model's"),
        ({"annotations": [{"image_id": 7, "category_id": 90}]}, "annotations.0.bbox"),
    ],
)
def test_a_faulty_coco_set_gets_a_clear_error(changes, words, here):
    with pytest.raises(InputError, match=words):
        coco(here, **changes)


@pytest.mark.parametrize(
    ("folders", "numbers"),
    [(["cat", "no"], [0, 2]), (["1", "2"], [1, 2]), (["n00000001", "n00000002"], "not one of")],
)
def test_folders_are_matched_by_name_or_by_number(folders, numbers, here):
    write(here, {f"{name}/a.jpg": PHOTO for name in folders})
    if isinstance(numbers, str):
        with pytest.raises(InputError, match=numbers):
            read_dataset(here, None, CLASSES, False)
    else:
        assert [
            photo.class_number for photo in read_dataset(here, None, CLASSES, False).photos
        ] == numbers


def test_a_folder_name_in_macos_unicode_form_matches_its_class():
    assert ModelClasses(["a", "caf\u00e9"], 2).by_name(["Cafe\u0301"], "set") == {"Cafe\u0301": 1}


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["0", "1"], CLASSES),
        (["a", "b"], ModelClasses(None, 2)),
        (["n00000001", "n00000002", "n00000003"], CLASSES),
    ],
)
def test_folders_matched_by_number_cannot_pass_or_fail_a_minimum(folders, classes, here):
    write(here, {f"{name}/a.jpg": PHOTO for name in folders})
    with pytest.raises(InputError, match=r"only be matched by number.* --labels"):
        read_dataset(here, None, classes, False).require_named_classes("--min")
    named = read_dataset(here, None, ModelClasses(folders[::-1], len(folders)), False)
    assert (named.matched_by_number, named.photos[-1].class_number) == (None, 0)


def test_a_class_map_for_only_some_numbered_folders_is_refused_and_not_ignored(here):
    write(here, {"0/a.jpg": PHOTO, "1/a.jpg": PHOTO})
    with pytest.raises(InputError, match="--class-map 1=NAME"):
        read_dataset(here, None, ModelClasses(["cat", "dog"], 2, {"0": "dog"}), False)
