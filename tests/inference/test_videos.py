"""These tests run videos and streams through `infer`."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import cv2
import numpy as np
import pytest

from preproc_gen.inference.video.reading import Video
from tests.support import networks, videos
from tests.support.commands import PROGRAM, cli, generate, refusal


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video")
    model = ["--model", networks.colour_detector(folder / "m.onnx"), "--stretch", "--engine=python"]
    generate(folder / "models", "raw", *model, "--input=raw")
    generate(folder / "models", "files", *model)
    clips = networks.save(
        folder / "clips.onnx",
        """(float[N,4,3,32,32] x) => (float[N,3] logits) {
            axes = Constant <value_ints = [1, 3, 4]> ()
            logits = ReduceMean <keepdims = 0> (x, axes) }""",
    )
    generate(folder / "models", "clips", "--model", clips, "--decoder=classifier", "--stretch")
    return f"--repository={folder / 'models'}"


def lines(*arguments, status=0):
    output = cli("infer", *arguments, "--json", status=status).stdout
    return [json.loads(line) for line in output.splitlines()]


def belongs_to_its_frame(line):
    """Return whether a line's score is the one for the frame that the line names."""
    # The scores of neighbouring frames differ by 0.049, and YUV adds some rounding.
    expected = 0.9 * videos.frame(line["frame"])[..., 0].mean() / 255
    return abs(line["scores"][0] - expected) < 0.02


@pytest.mark.parametrize("name", ["raw", "files"])
def test_each_frame_gets_its_own_line_and_time(models, name, here):
    records = lines(videos.write("a.mp4", range(30)), models, "--name", name, "--stride=3")
    assert [(line["frame"], line["timestamp"]) for line in records] == [
        (number, pytest.approx(number / 25)) for number in range(0, 30, 3)
    ]
    assert all(map(belongs_to_its_frame, records))


def test_a_clip_model_gives_a_line_for_each_run_of_frames(models, here):
    records = lines(videos.write("a.mkv", range(10)), models, "--name=clips")
    assert [(line["frame"], line["classes"][0]) for line in records] == [(0, 0), (4, 0), (8, 0)]


def test_the_drawn_video_is_upright_h264_of_the_same_length(models, here):
    cli("infer", videos.write("a.mov", range(20), rotation=-90), models, "--name=raw", "--draw=out")
    with av.open("out/a.mp4") as file:
        frames, codec = list(file.decode(video=0)), file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 48, 64)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 25)
    plain = next(Video("a.mov", 1).frames(1)).rgb()
    assert np.abs(frames[0].to_ndarray(format="rgb24") - plain.astype(int)).max() > 60
    assert "would replace" in refusal("infer", "out/a.mp4", models, "--name=raw", "--draw=out")


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_broken_video_gives_the_frames_before_the_break_and_an_error(models, name, options, here):
    videos.write(name, range(200), **options)
    os.truncate(name, (here / name).stat().st_size * 2 // 3)
    *good, last = lines(name, models, "--name=raw", "--draw=out", status=2)
    assert 50 < len(good) < 200 and all(map(belongs_to_its_frame, good))
    assert f"after {len(good)} frames" in last["error"]
    assert cv2.VideoCapture("out/a.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == len(good)


def test_a_file_that_is_not_a_video_gets_a_clear_error(models, here):
    (here / "a.mp4").write_text("<html>")
    assert "cannot be opened" in refusal("infer", "a.mp4", models, "--name=raw")
    assert "No such file" in refusal("infer", "gone.mp4", models, "--name=raw")


@contextmanager
def camera(numbers):
    """Serve these frames as an MPEG-TS stream over HTTP on loopback, and yield its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            videos.write(self.wfile, numbers, "mpegts", flush_packets="1")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://me:secret@127.0.0.1:{server.server_port}/live"


@pytest.mark.slow
def test_a_live_stream_gets_results_while_it_runs_and_stale_frames_are_dropped(models):
    records, caught_up = [], []

    def numbers():
        yield from range(300)
        # The demuxer holds the last two frames until more come, and nothing else may.
        for _ in range(600):
            if records and records[-1].get("frame", 0) >= 297:
                caught_up.append(True)
                break
            time.sleep(0.1)
        yield from range(300, 303)

    with camera(numbers()) as source:
        command = [PROGRAM, "infer", source, models, "--name=raw", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            for line in process.stdout:
                records.append(json.loads(line))
    # A camera has no end, so one that stops has broken off.
    assert caught_up and process.returncode == 2 and "after 303" in records.pop()["error"]
    assert (
        len(records) < 300
        and all(map(belongs_to_its_frame, records))
        and "secret" not in str(records)
    )
