"""A batch job that is stopped keeps its finished work."""

import json
import signal
import subprocess

import numpy as np
import pytest

from tests.support import networks
from tests.support.commands import PROGRAM, cli, generate, refusal
from tests.support.images import encoded, noise

INFER = ["infer", "photos", "--repository=models", "--name=boxes"]
TO_FILE = [*INFER, "--output=out.jsonl"]


@pytest.fixture
def job(here):
    (here / "photos").mkdir()
    for index in range(5):
        (here / f"photos/{index} é.png").write_bytes(encoded(noise(20 + index, 30)))
    generate(
        "models",
        "boxes",
        "--model",
        networks.colour_detector("m.onnx"),
        "--decoder=yolov8",
        "--engine=python",
    )
    return here / "out.jsonl"


def test_a_file_cut_anywhere_is_finished_with_each_photo_once(job):
    cli(*TO_FILE)
    whole = job.read_bytes()
    line = whole.index(b"\n")
    for length in (0, 5, whole.index("é".encode()) + 1, line, line + 1, 3 * line, len(whole)):
        job.write_bytes(whole[:length])
        cli(*TO_FILE, "--resume")
        assert job.read_bytes() == whole
    assert len({json.loads(each)["image"] for each in whole.splitlines()}) == 5


def test_a_photo_that_failed_stays_a_failure(job):
    (job.parent / "photos/bad.png").write_text("no")
    assert "1 of 6 images failed" in refusal(*TO_FILE)
    assert "1 of 6 images failed" in refusal(*TO_FILE, "--resume")
    assert len(job.read_text().splitlines()) == 6


def test_another_file_is_refused_and_kept(job):
    cli(*TO_FILE)
    before = job.read_bytes()
    assert "Add --resume" in refusal(*TO_FILE)
    assert "other options" in refusal(*TO_FILE, "--resume", "--score-threshold=0.1")
    generate("models", "boxes", "--model=m.onnx", "--decoder=yolov8", "--engine=python", "--fill=0")
    assert "another pipeline" in refusal(*TO_FILE, "--resume")
    assert job.read_bytes() == before
    job.write_text("my notes")
    assert "Line 1" in refusal(*TO_FILE, "--resume") and job.read_text() == "my notes"


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_coco_and_npy_keep_what_was_finished(job, stop):
    for index in range(3000):
        (job.parent / f"photos/{index}.png").hardlink_to(job.parent / "photos/0 é.png")
    model = networks.colour_classifier("c.onnx")
    generate("models", "vectors", "--model", model, "--decoder=embedding", "--engine=python")
    for flags in (["--coco=out.json"], ["--name=vectors", "--npy=out.npy"]):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([PROGRAM, *INFER, *flags, "--json"], **pipes) as run:
            run.stdout.readline()
            run.send_signal(stop)
            assert b"holds only the first" in run.communicate()[1]
    assert (
        0
        < len({each["image_id"] for each in json.loads(job.with_suffix(".json").read_text())})
        < 3000
    )
    names = json.loads(job.with_suffix(".files.json").read_text())
    assert 0 < len(np.load("out.npy")) == len(names) < 3000
