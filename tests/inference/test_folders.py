"""These tests cover which files `infer` reads when it is given a folder."""

import json
import os
from pathlib import Path

import pytest

from preproc_gen.client.folders import find_images
from preproc_gen.protocol.errors import InputWarning
from tests.support.commands import cli, refusal
from tests.support.photos import json_lines, save_photo


def test_a_linked_subfolder_is_read(infer, here):
    save_photo("photos/a.png")
    save_photo("disk/b.png", "blue")
    Path("photos/more").symlink_to("../disk")
    lines = map(json.loads, cli(*infer("vectors"), "photos", "--json").stdout.splitlines())
    assert {line["image"]: line["vector"] for line in lines} == {
        "photos/a.png": pytest.approx([1, 0, 0]),
        "photos/more/b.png": pytest.approx([0, 0, 1]),
    }


@pytest.mark.filterwarnings("error")
def test_a_loop_of_links_lists_each_photo_once(here):
    save_photo("photos/a.png")
    save_photo("disk/b.png")
    Path("photos/more").symlink_to("../disk")
    Path("photos/self").symlink_to(".")
    Path("disk/back").symlink_to("../photos")
    assert find_images(["photos"]) == [Path("photos/a.png"), Path("photos/more/b.png")]


@pytest.mark.parametrize(
    ("target", "words"), [("..", "contains the folder"), ("gone", "Broken"), ("link", "Broken")]
)
def test_a_link_that_cannot_be_followed_gets_a_warning(target, words, here):
    save_photo("photos/a.png")
    save_photo("private/b.png")
    Path("photos/link").symlink_to(target)
    with pytest.warns(InputWarning, match=words):
        assert find_images(["photos"]) == [Path("photos/a.png")]


def test_a_subfolder_that_cannot_be_read_gets_a_warning(here, monkeypatch):
    save_photo("photos/a.png")
    save_photo("photos/locked/b.png")
    scandir = os.scandir

    def refuse_locked(folder):
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    # File permissions would not stop a test that runs as root.
    with monkeypatch.context() as patch, pytest.warns(InputWarning, match="locked is left out"):
        patch.setattr(os, "scandir", refuse_locked)
        assert find_images(["photos"]) == [Path("photos/a.png")]


@pytest.mark.parametrize("name", ["clip.MOV", "raw.dng"])
def test_videos_and_unsupported_pictures_get_a_warning_and_other_files_none(name, here):
    for file_name in ("a.jpg", "a.txt", name):
        save_photo(file_name)
    with pytest.warns(InputWarning, match=name) as warnings:
        assert find_images([here]) == [here / "a.jpg"]
    assert len(warnings) == 1


def test_each_link_to_a_shared_file_gets_its_own_line_and_picture(infer, here):
    save_photo("store/aa11")
    save_photo("store/bb22", "blue")
    Path("photos").mkdir()
    for name, target in {"one": "aa11", "two": "bb22", "three": "aa11"}.items():
        Path(f"photos/{name}.png").symlink_to(f"../store/{target}")
    command = [*infer("boxes"), "photos", "photos/one.png", "--output=r.jsonl", "--draw=out"]
    for flags in ([], ["--resume"]):
        cli(*command, *flags)
        assert [(line["image"], line["labels"]) for line in json_lines("r.jsonl")] == [
            ("photos/one.png", ["red"]),
            ("photos/three.png", ["red"]),
            ("photos/two.png", ["blue"]),
        ]
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "one.png",
        "three.png",
        "two.png",
    ]


def test_two_photos_are_never_drawn_into_one_file(infer, here):
    save_photo("photos/a.bmp")
    save_photo("photos/a.bmp.jpg")
    assert "both be saved as out/a.bmp.jpg" in refusal(*infer("boxes"), "photos", "--draw=out")


def test_a_photo_that_is_named_twice_has_its_detections_once_in_a_coco_file(infer, here):
    save_photo("photos/1.png")
    cli(*infer("boxes"), "photos", "photos/1.png", "--coco=c.json")
    assert [entry["image_id"] for entry in json.loads(Path("c.json").read_text())] == [1]
