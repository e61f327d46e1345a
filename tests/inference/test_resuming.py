"""A batch job that is stopped keeps its finished work, and resumes with nothing out of date."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import preproc_gen
from preproc_gen.client import Client
from preproc_gen.inference import run
from preproc_gen.inference.options import InferOptions
from preproc_gen.inference.photos import infer_photos
from tests.support import ROOT, networks, videos
from tests.support.commands import PROGRAM, cli, refusal
from tests.support.photos import csv_rows, json_lines, save_photo

BOTH_FORMATS = pytest.mark.parametrize("output", [Path("r.jsonl"), Path("r.csv")], ids=str)


def labels_by_photo(output):
    """Return each photo's best label. A photo with two records is listed twice."""
    if output.suffix == ".csv":
        return sorted((row["image"], row["label"]) for row in csv_rows(output))
    return sorted((line["image"], line["labels"][0]) for line in json_lines(output))


@BOTH_FORMATS
def test_a_file_cut_anywhere_is_finished_with_each_photo_once(output, infer, here):
    for index, colour in enumerate(["white", "black", "red"]):
        save_photo(f"photos/{index} é.png", colour)
    command = [*infer("boxes"), "photos", "--output", output]
    cli(*command)
    whole = output.read_bytes()
    first_line = whole.index(b"\n")
    inside_a_letter = whole.index("é".encode()) + 1
    for length in (5, inside_a_letter, first_line, first_line + 1, len(whole) // 2, len(whole)):
        output.write_bytes(whole[:length])
        assert "has 3 results" in cli(*command, "--resume").stderr
        assert output.read_bytes() == whole


def test_a_failed_photo_stays_a_failure_until_it_is_fixed(infer, here):
    save_photo("photos/a.png")
    Path("photos/bad.png").write_text("no")
    command = [*infer("boxes"), "photos", "--output=r.jsonl", "--resume"]
    for _ in range(2):
        assert "1 of 2 images failed" in refusal(*command)
    save_photo("photos/bad.png", "blue")
    cli(*command)
    assert [line["labels"] for line in json_lines("r.jsonl")] == [["red"], ["blue"]]


@BOTH_FORMATS
def test_a_replaced_photo_is_run_again_and_a_touched_one_is_not(output, infer, here):
    save_photo("photos/a.png")
    save_photo("photos/b.png", "lime")
    command = [*infer("boxes"), "photos", "--output", output, "--resume"]
    cli(*command)
    output.chmod(0o640)
    before = Path("photos/a.png").stat()
    save_photo("photos/a.png", "blue")
    os.utime("photos/a.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("photos/b.png").touch()
    assert "run again: photos/a.png." in cli(*command).stderr
    assert labels_by_photo(output) == [("photos/a.png", "blue"), ("photos/b.png", "green")]
    assert output.stat().st_mode & 0o777 == 0o640


def test_a_photo_replaced_during_the_run_is_run_again(infer, here, monkeypatch):
    def replace_after_inference(*arguments):
        for record in infer_photos(*arguments):
            time.sleep(0.02)
            save_photo("a.png", "blue")
            yield record

    save_photo("a.png")
    command = [*infer("boxes"), "a.png", "--output=r.jsonl", "--resume"]
    with monkeypatch.context() as patch:
        patch.setattr(run, "infer_photos", replace_after_inference)
        cli(*command)
    assert "run again" in cli(*command).stderr
    assert labels_by_photo(Path("r.jsonl")) == [("a.png", "blue")]


def test_another_path_to_the_same_photos_adds_no_lines(infer, here):
    save_photo("photos/a.png")
    Path("alias").symlink_to("photos")
    for folder in ("photos", here / "photos", "alias"):
        cli(*infer("boxes"), folder, "--output=r.jsonl", "--resume")
    assert len(json_lines("r.jsonl")) == 1


@pytest.mark.parametrize("first_run", ["photos", "photos/z"])
def test_resuming_keeps_each_photos_own_picture_and_map(first_run, infer, here):
    command = [*infer("segments"), "--output=r.jsonl", "--resume", "--draw=out", "--npy=maps"]
    save_photo("photos/z/1.png", "blue")
    cli(*command, first_run)
    save_photo("photos/1.png", "red")
    cli(*command, "photos")
    save_photo("photos/y/1.png", "lime")
    cli(*command, "photos")
    for channel, name in enumerate(["1.png", "y/1.png", "z/1.png"]):
        assert np.argmax(Image.open(f"out/{name}").getpixel((63, 63))) == channel
        assert np.load(f"maps/{name}.npy")[0, 0] == channel
    assert len(json_lines("r.jsonl")) == 3


def test_a_file_from_other_settings_or_another_network_is_refused_and_kept(specs, here):
    save_photo("a.png")
    spec = specs["boxes"]
    preproc_gen.generate(spec, "models")
    command = ["infer", "a.png", "--repository=models", "--output=r.jsonl"]
    cli(*command)
    before = Path("r.jsonl").read_bytes()
    assert "Add --resume" in refusal(*command)
    assert "other options" in refusal(*command, "--resume", "--score-threshold=0.1")
    for network in Path("models").glob("*/1/model.onnx"):
        networks.colour_detector(network, gain=1.0001)
    assert "another pipeline" in refusal(*command, "--resume")
    shutil.rmtree("models")
    preproc_gen.generate(spec | {"model": spec["model"] | {"labels": list("abc")}}, "models")
    assert "another pipeline" in refusal(*command, "--resume")
    assert Path("r.jsonl").read_bytes() == before
    Path("r.jsonl").write_text("my notes")
    assert "Line 1" in refusal(*command, "--resume") and Path("r.jsonl").read_text() == "my notes"


@BOTH_FORMATS
def test_a_network_replaced_on_a_server_is_noticed_by_its_results(output, specs, here):
    save_photo("a.png")
    spec = specs["boxes"]
    preproc_gen.generate(spec | {"model": spec["model"] | {"fuse": False}}, "models")

    def resume():
        # No repository is passed on, so the job sees only what a server would show it.
        with Client.local("models") as client:
            return run.run_all(client, ["a.png"], [], InferOptions(output=output, resume=True), 1)

    resume()
    before, network = output.read_bytes(), Path("models/boxes_model/1/model.onnx")
    networks.colour_detector(network, gain=1.001)
    assert resume().count == 1
    networks.colour_detector(network, gain=0.9)
    with pytest.raises(preproc_gen.client.InputError, match="no longer gives the results"):
        resume()
    assert output.read_bytes() == before


@pytest.mark.parametrize("name", ["r.jsonl", "r.csv", "r.parquet"])
def test_a_file_of_the_previous_release_resumes_whatever_its_name(name, here):
    stored = ROOT / "tests/stored/64fcfa4/detector/repository.tar.xz"
    shutil.unpack_archive(stored, here, filter="data")
    for colour in ("blue", "red", "lime"):
        save_photo(f"photos/{colour}.png", colour)
    old_lines = (Path(__file__).parent / "stored/64fcfa4.jsonl").read_bytes()
    Path(name).write_bytes(old_lines)
    command = ["infer", "photos", "--repository=repository", "--output", name, "--resume"]
    assert ("holds JSON lines" in cli(*command).stderr) == (name != "r.jsonl")
    assert Path(name).read_bytes().startswith(old_lines)
    save_photo("photos/red.png", "lime")
    cli(*command)
    assert [(line["image"], *line["labels"]) for line in json_lines(name)] == [
        ("photos/blue.png", "blue"),
        ("photos/lime.png", "green"),
        ("photos/red.png", "green"),
    ]


@BOTH_FORMATS
def test_a_video_resumes_at_its_next_frame_and_starts_again_once_replaced(output, infer, here):
    command = [*infer("classes"), videos.write("a.mp4", range(8)), "--output", output, "--resume"]
    cli(*command)
    whole = output.read_bytes()
    output.write_bytes(whole[: len(whole) // 2])
    cli(*command)
    assert output.read_bytes() == whole
    assert "other options" in refusal(*command, "--stride=2")
    videos.write("a.mp4", range(3))
    assert "has 3 results" in cli(*command).stderr


@pytest.mark.parametrize(
    ("name", "flag", "file"), [("boxes", "coco", "c.json"), ("vectors", "npy", "v.npy")]
)
def test_a_second_run_on_one_file_is_refused_and_the_first_stays_whole(
    name, flag, file, infer, here
):
    photos = [Path(f"{number}.png") for number in (1, 2)]
    for photo in photos:
        save_photo(photo)
    with Client.local(infer(name)[1].partition("=")[2]) as client:
        first_run = infer_photos(client, photos, InferOptions(**{flag: Path(file)}))
        next(first_run)
        assert f"Another run is writing {file}" in refusal(*infer(name), "1.png", f"--{flag}", file)
        list(first_run)
    if flag == "coco":
        assert {entry["image_id"] for entry in json.loads(Path(file).read_text())} == {1, 2}
    else:
        assert np.load(file).tolist() == [[1, 0, 0]] * 2
    assert not list(here.glob("*partial*"))


def test_the_results_file_stays_locked_after_it_is_rewritten(infer, here, monkeypatch):
    command = [*infer("boxes"), "a.png", "--output=r.csv", "--resume"]
    save_photo("a.png")
    cli(*command)
    save_photo("a.png", "blue")
    refusals = []

    def start_a_second_run(*arguments):
        refusals.append(refusal(*command))
        yield from infer_photos(*arguments)

    monkeypatch.setattr(run, "infer_photos", start_a_second_run)
    cli(*command)
    assert "Another run is writing r.csv" in refusals[0]


def test_an_interrupted_run_keeps_its_embeddings_and_an_earlier_whole_file(infer, here):
    photos = [Path(f"{number}.png") for number in (1, 2)]
    for photo in photos:
        save_photo(photo)
    with Client.local(infer("vectors")[1].partition("=")[2]) as client:
        for stem in ("v", "v.partial"):
            records = infer_photos(client, photos, InferOptions(npy=Path("v.npy")))
            next(records)
            with pytest.warns(match=f"{stem}.npy holds only the first 1 "):
                records.close()
            assert np.load(f"{stem}.npy").shape == (1, 3)
            assert json.loads(Path(f"{stem}.files.json").read_text()) == ["1.png"]


@pytest.mark.slow
def test_a_terminated_job_keeps_its_finished_coco_results(infer, here):
    save_photo("photos/0.png")
    for index in range(1, 3000):
        Path(f"photos/{index}.png").hardlink_to("photos/0.png")
    command = [PROGRAM, *infer("boxes"), "photos", "--coco=c.json", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGTERM)
        assert b"holds only the first" in job.communicate()[1]
    assert 0 < len({entry["image_id"] for entry in json.loads(Path("c.json").read_text())}) < 3000
