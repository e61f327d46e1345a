"""Sets as Label Studio, CVAT, Roboflow and Darknet write them. Each numbers `no` as its class 0."""

import json
from pathlib import Path

import pytest

from preproc_gen.checks.evaluate.dataset import ModelClasses
from preproc_gen.checks.evaluate.readers import read_dataset
from preproc_gen.inference.coco_ids import coco_ids
from preproc_gen.models.labels import read_labels
from preproc_gen.protocol.errors import InputError, InputWarning
from tests.checks.evaluate.test_readers import CLASSES, write
from tests.support.images import photo

PHOTO, LINE, NAMES = photo(16, 16), "0 0.5 0.5 0.2 0.4\n", "no\ncat\n"
APART, TOGETHER = (
    {f"{images}/a.jpg": PHOTO, f"{labels}/a.txt": LINE}
    for images, labels in (("images", "labels"), ("obj", "obj"))
)
SPLIT = {"valid/images/a.jpg": PHOTO, "valid/labels/a.txt": LINE}
UNLISTED = {"obj/b.jpg": PHOTO, "obj/b.txt": LINE}
SETS = {
    "Label Studio": (APART | {"classes.txt": NAMES}, "images", "labels"),
    "CVAT": (TOGETHER | {"obj.names": NAMES, "train.txt": "data/obj/a.jpg"}, "obj", "obj"),
    "Roboflow's Darknet": (TOGETHER | {"obj/_darknet.labels": NAMES}, "obj", "obj"),
    "Darknet": (
        TOGETHER
        | UNLISTED
        | {"obj.names": NAMES, "test.txt": "data/obj/a.jpg\r\n"}
        | {"obj.data": "classes = 2\nvalid = data/test.txt\nnames = data/obj.names\n"},
        None,
        "obj.data",
    ),
    "a list of photos": (
        APART
        | {
            "images/b.jpg": PHOTO,
            "val.txt": "./images/a.jpg",
            "data.yaml": "path: .\nval: val.txt\nnames: [no, cat]",
        },
        None,
        "data.yaml",
    ),
    **{
        f"Roboflow, {start}": (
            SPLIT | {"data.yaml": f"val: {start}valid/images\nnames: [no, cat]"},
            None,
            "data.yaml",
        )
        for start in ("../", "set/", "/content/set/")
    },
}


def read(files, images, annotations, classes=CLASSES):
    write(Path("set"), files)
    return read_dataset(images and Path("set", images), Path("set", annotations), classes, True)


@pytest.mark.parametrize("tool", SETS)
def test_its_names_are_found_and_used(tool, here):
    dataset = read(*SETS[tool])
    assert [[each["category_id"] for each in photo.objects] for photo in dataset.photos] == [[2]]
    assert "by their names" in dataset.notes[-1]
    ids = coco_ids([Path("a.jpg")], CLASSES, Path("set", SETS[tool][2]))
    assert ids.categories == {2: 0, 0: 1}


def test_matching_by_number_is_said(here):
    assert "by number, as the labels name none" in read(APART, "images", "labels").notes[-1]
    unnamed = read(*SETS["Label Studio"], ModelClasses(None, 3))
    assert "by number, as the model names none" in unnamed.notes[-1]


def test_two_lists_of_names_are_refused(here):
    with pytest.raises(InputError, match="name the classes differently"):
        read(APART | {"classes.txt": NAMES, "old.names": "cat\nno"}, "images", "labels")


def test_another_name_can_be_mapped(here):
    files = APART | {"classes.txt": "sausage\n"}
    with pytest.raises(InputError, match="--class-map sausage=NAME"):
        read(files, "images", "labels")
    mapped = ModelClasses(CLASSES.labels, 3, {"Sausage": "hot dog", "cow": "cat"})
    with pytest.warns(InputWarning, match="--class-map cow"):
        assert read(files, "images", "labels", mapped).photos[0].objects[0]["category_id"] == 1


def test_photos_of_one_name_keep_their_own_ids(here):
    truth = {
        "images": [{"id": 1, "file_name": "val/1.png"}, {"id": 2, "file_name": "train\\1.png"}],
        "annotations": [{"image_id": 1, "category_id": 5, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 5, "name": "Hot_Dog"}],
    }
    files = dict.fromkeys(["val/1.png", "train/1.png", "test/1.png"], PHOTO)
    dataset = read(files | {"truth.json": json.dumps(truth)}, ".", "truth.json")
    assert [(each.path.parent.name, len(each.objects)) for each in dataset.photos] == [
        ("val", 1),
        ("train", 0),
    ]
    with pytest.raises(InputError, match=r"no image for train.1\.png"):
        read({}, "val", "truth.json")
    with pytest.raises(InputError, match=r"may be val/1\.png or train"):
        read({}, "test", "truth.json")
    val, train, test = (Path("set", name) for name in files)
    ids = coco_ids([val, train], CLASSES, Path("set/truth.json"))
    assert (ids.images, ids.categories) == ({val: 1, train: 2}, {1: 5})
    with pytest.raises(InputError, match=r"may be val/1\.png or train"):
        coco_ids([test], CLASSES, Path("set/truth.json"))


@pytest.mark.parametrize("between", ["  ", "\t", ": ", ":", ",", ". "])
def test_a_label_file_may_number_its_lines(between, here):
    (here / "names.txt").write_text(f"0{between}person\n2{between}hot dog\n3{between}dog\n")
    with pytest.warns(InputWarning, match="numbers"):
        assert read_labels("names.txt", here) == ["person", "1", "hot dog", "dog"]


@pytest.mark.parametrize(
    "text", ["30 km/h\n50 km/h", "0 degrees\n90 degrees", "0\n1\n2", "0.5 l\n1.5 l"]
)
def test_a_number_in_a_name_stays(text, here):
    (here / "names.txt").write_text(text)
    assert read_labels("names.txt", here) == text.splitlines()


def test_lines_numbered_from_1_are_ambiguous(here):
    (here / "names.txt").write_text("1 cat\n2 dog")
    with pytest.raises(InputError, match="class 0 or 1"):
        read_labels("names.txt", here)
