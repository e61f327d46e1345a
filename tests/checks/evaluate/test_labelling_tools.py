"""`eval` reads the sets that Label Studio, CVAT, Roboflow and Darknet write.

Each set has the class `no` as its class 0, and the model has it as class 2.
"""

import json
from pathlib import Path

import pytest

from preproc_gen.checks.evaluate.dataset import ModelClasses
from preproc_gen.checks.evaluate.readers import read_dataset
from preproc_gen.inference.coco_ids import coco_ids
from preproc_gen.models.labels import read_labels
from preproc_gen.protocol.errors import InputError, InputWarning
from tests.checks.evaluate.test_readers import CLASSES, write
from tests.support import images as sample_images

PHOTO, LINE, NAMES = sample_images.photo(16, 16), "0 0.5 0.5 0.2 0.4\n", "no\ncat\n"
SEPARATE_FOLDERS = {"images/a.jpg": PHOTO, "labels/a.txt": LINE}
ONE_FOLDER = {"obj/a.jpg": PHOTO, "obj/a.txt": LINE}
SPLIT = {"valid/images/a.jpg": PHOTO, "valid/labels/a.txt": LINE}
UNLISTED = {"obj/b.jpg": PHOTO, "obj/b.txt": LINE}
# Each entry holds a set's files, and then the values of --images and --annotations.
SETS = {
    "Label Studio": (SEPARATE_FOLDERS | {"classes.txt": NAMES}, "images", "labels"),
    "CVAT": (ONE_FOLDER | {"obj.names": NAMES, "train.txt": "data/obj/a.jpg"}, "obj", "obj"),
    "Roboflow's Darknet": (ONE_FOLDER | {"obj/_darknet.labels": NAMES}, "obj", "obj"),
    "Darknet": (
        ONE_FOLDER
        | UNLISTED
        | {"obj.names": NAMES, "test.txt": "data/obj/a.jpg\r\n"}
        | {"obj.data": "classes = 2\nvalid = data/test.txt\nnames = data/obj.names\n"},
        None,
        "obj.data",
    ),
    "a list of photos": (
        SEPARATE_FOLDERS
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
    """Write the files into the folder `set`, and read them as a detector's dataset."""
    write(Path("set"), files)
    return read_dataset(images and Path("set", images), Path("set", annotations), classes, True)


@pytest.mark.parametrize("tool", SETS)
def test_each_tools_class_names_are_found_and_used(tool, here):
    dataset = read(*SETS[tool])
    assert [[label["category_id"] for label in photo.objects] for photo in dataset.photos] == [[2]]
    assert "by their names" in dataset.notes[-1]
    ids = coco_ids([Path("a.jpg")], CLASSES, Path("set", SETS[tool][2]))
    assert ids.categories == {2: 0, 0: 1}


@pytest.mark.parametrize(
    ("files", "classes", "fix"),
    [
        (SEPARATE_FOLDERS, CLASSES, "the labels have no class names. Put a classes.txt"),
        (SETS["Label Studio"][0], ModelClasses(None, 3), "model has no class names. .* --labels"),
    ],
)
def test_classes_without_names_cannot_pass_or_fail_a_minimum(files, classes, fix, here):
    dataset = read(files, "images", "labels", classes)
    assert "matched by number" in dataset.notes[-1]
    with pytest.raises(InputError, match=fix):
        dataset.require_named_classes("--min")


def test_a_class_map_can_name_the_numbers(here):
    dataset = read(
        SEPARATE_FOLDERS, "images", "labels", ModelClasses(CLASSES.labels, 3, {"0": "no"})
    )
    assert (dataset.matched_by_number, dataset.names) == (None, {2: "no"})


def test_coco_ids_are_not_guessed_for_a_model_without_names(here):
    write(here, {"truth.json": coco_json(["a.jpg"])})
    with pytest.raises(InputError, match="--labels"):
        coco_ids([Path("a.jpg")], ModelClasses(None, 3), Path("truth.json"))


def test_labels_in_a_linked_folder_are_found(here):
    write(here, {"set/images/b.jpg": PHOTO, "set/labels/b.txt": LINE})
    write(here, {f"disk/{name}": content for name, content in SEPARATE_FOLDERS.items()})
    for kind in ("images", "labels"):
        Path("set", kind, "more").symlink_to(here / "disk" / kind)
    assert [len(photo.objects) for photo in read({}, "images", "labels").photos] == [1, 1]


def coco_json(file_names):
    images = [{"id": index, "file_name": name} for index, name in enumerate(file_names)]
    label = {"image_id": 0, "category_id": 0, "bbox": [1, 2, 3, 4], "segmentation": [], "ignore": 0}
    categories = [{"id": 0, "name": "cat"}]
    return json.dumps({"images": images, "annotations": [label], "categories": categories})


@pytest.mark.parametrize(
    ("listed", "file"),
    [
        ("/data/local-files/?d=photo.jpg", "photo.jpg"),
        ("/data/local-files/?d=sets%5Cval%5Cmy%20caf%C3%A9%2B1.jpg", "val/my café+1.jpg"),
        ("http://localhost:8080/data/local-files/?d=home/me/a+b #1.jpg", "a+b #1.jpg"),
        ("images\\?d=photo.jpg", "photo.jpg"),
        ("/data/upload/3/8f2a1b3c-photo.jpg", "8f2a1b3c-photo.jpg"),
        ("/data/upload/3/12345678-my_photo.jpg", "my photo.jpg"),
        ("..\\..\\label-studio\\media\\upload\\4\\cb0618f6-photo.jpg", "photo.jpg"),
        ("images/8f2a1b3c__photo.jpg", "photo.jpg"),
        ("s3://bucket/val/photo.jpg", "photo.jpg"),
        ("https://example.com/val/my%20photo.jpg?Signature=" + "a" * 300, "my photo.jpg"),
        ("/tasks/1/resolve/?fileuri=czM6Ly9idWNrZXQvcGhvdG8uanBn", "photo.jpg"),
        ("100%20.jpg", "100%20.jpg"),
    ],
    ids=lambda name: name[:40],
)
def test_label_studios_names_lead_to_their_photos(listed, file, here):
    dataset = read({file: PHOTO, "truth.json": coco_json([listed])}, ".", "truth.json")
    assert [photo.path for photo in dataset.photos] == [Path("set", file)]
    ids = coco_ids([Path("set", file)], CLASSES, Path("set/truth.json"))
    assert list(ids.images.values()) == [0]


@pytest.mark.parametrize(
    ("listed", "words"),
    [
        (["/data/upload/1/aaaaaaaa-a.jpg", "/data/upload/1/bbbbbbbb-a.jpg"], "may be"),
        (["a.jpg", "/data/upload/1/aaaaaaaa-a.jpg"], "no image for /data/upload"),
        (["20240131-a.jpg"], "no image for 20240131"),
    ],
)
def test_a_photo_is_not_taken_for_another_with_a_similar_name(listed, words, here):
    with pytest.raises(InputError, match=words):
        read({"a.jpg": PHOTO, "truth.json": coco_json(listed)}, ".", "truth.json")


def test_two_lists_of_names_are_refused(here):
    with pytest.raises(InputError, match="name the classes differently"):
        read(SEPARATE_FOLDERS | {"classes.txt": NAMES, "old.names": "cat\nno"}, "images", "labels")


def test_a_class_name_that_the_model_lacks_can_be_mapped(here):
    files = SEPARATE_FOLDERS | {"classes.txt": "sausage\n"}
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
    assert [(photo.path.parent.name, len(photo.objects)) for photo in dataset.photos] == [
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


@pytest.mark.parametrize("separator", ["  ", "\t", ": ", ":", ",", ". "])
def test_a_label_file_may_number_its_lines(separator, here):
    (here / "names.txt").write_text(f"0{separator}person\n2{separator}hot dog\n3{separator}dog\n")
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
