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
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks, videos
from tests.support.commands import PROGRAM, cli, generate, refusal

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video")
    model = ["--model", networks.colour_detector(folder / "m.onnx"), "--stretch"]
    generate(folder / "models", "letterbox", *model, "--engine=python", "--input=raw")
    generate(folder / "models", "files", *model)
    clips = networks.save(
        folder / "clips.onnx",
        """(float[N,4,3,32,32] x) => (float[N,3] logits) {
            axes = Constant <value_ints = [1, 3, 4]> ()
            logits = ReduceMean <keepdims = 0> (x, axes) }""",
    )
    generate(folder / "models", "clips", "--model", clips, "--decoder=classifier")
    with LocalServer(folder / "models") as server:
        yield server.url


def lines(*arguments, status=0):
    output = cli("infer", *arguments, "--json", status=status).stdout
    return [json.loads(line) for line in output.splitlines()]


def is_its_own(line):
    """Neighbouring frames differ by 0.049, and YUV rounds."""
    wanted = 0.9 * videos.frame(line["frame"])[..., 0].mean() / 255
    return abs(line["scores"][0] - wanted) < 0.02


@pytest.mark.parametrize("name", ["letterbox", "files"])
def test_each_frame_gets_its_own_line_and_time(url, name, here):
    found = lines(videos.write("a.mp4", range(90)), "--url", url, "--name", name, "--stride=3")
    assert [(each["frame"], each["timestamp"]) for each in found] == [
        (number, pytest.approx(number / 25)) for number in range(0, 90, 3)
    ]
    assert all(map(is_its_own, found))


def test_a_clip_model_answers_for_runs_of_frames(url, here):
    found = lines(videos.write("a.mkv", range(10)), "--url", url, "--name=clips")
    assert [(each["frame"], each["classes"][0]) for each in found] == [(0, 0), (4, 0), (8, 0)]


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_a_phones_recording_is_read_as_opencv_shows_it(rotation, here):
    path = videos.write("a.mov", range(2), rotation=rotation)
    player = cv2.VideoCapture(path)
    player.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    ours, theirs = next(Video(path, 1).frames(1)).rgb(), player.read()[1]
    assert ours.shape == theirs.shape == ((64, 48, 3) if rotation % 180 else (48, 64, 3))
    assert np.abs(ours[..., ::-1] - theirs.astype(int)).mean() < 2


def test_the_drawn_video_is_upright_h264_of_the_same_length(url, here):
    cli("infer", videos.write("a.mov", range(20), rotation=-90), "--url", url, "--draw=out")
    with av.open("out/a.mp4") as file:
        frames, codec = list(file.decode(video=0)), file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 48, 64)
    assert [each.time for each in frames] == pytest.approx(np.arange(20) / 25)
    plain = next(Video("a.mov", 1).frames(1)).rgb()
    assert np.abs(frames[0].to_ndarray(format="rgb24") - plain.astype(int)).max() > 60
    assert "would replace" in refusal("infer", "out/a.mp4", "--url", url, "--draw=out")


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_broken_video_gives_the_frames_before_the_break_and_an_error(url, name, options, here):
    videos.write(name, range(200), **options)
    os.truncate(name, (here / name).stat().st_size * 2 // 3)
    *good, last = lines(name, "--url", url, "--draw=out", status=2)
    assert 50 < len(good) < 200 and all(map(is_its_own, good))
    assert f"after {len(good)} frames" in last["error"]
    assert cv2.VideoCapture("out/a.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == len(good)


def test_what_is_no_video_is_named(url, here):
    (here / "a.mp4").write_text("<html>")
    assert "cannot be opened" in refusal("infer", "a.mp4", "--url", url)
    assert "No such file" in refusal("infer", "gone.mp4", "--url", url)


@contextmanager
def camera(numbers):
    """An MPEG-TS stream over HTTP, on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            videos.write(self.wfile, numbers, "mpegts", flush_packets="1")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://me:secret@127.0.0.1:{server.server_port}/live"


def test_a_live_stream_is_answered_while_it_runs_and_stale_frames_are_dropped(url):
    found, caught_up = [], []

    def numbers():
        yield from range(300)
        # The demuxer holds the last two frames until more come, and nothing else may.
        for _ in range(600):
            if found and found[-1].get("frame", 0) >= 297:
                caught_up.append(True)
                break
            time.sleep(0.1)
        yield from range(300, 303)

    with camera(numbers()) as source:
        command = [PROGRAM, "infer", source, "--url", url, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            for line in process.stdout:
                found.append(json.loads(line))
    # A camera has no end, so one that stops has broken off.
    assert caught_up and process.returncode == 2 and "after 303" in found.pop()["error"]
    assert len(found) < 300 and all(map(is_its_own, found)) and "secret" not in str(found)


def test_hd_video_is_converted_by_its_own_colour_matrix(here):
    colour = np.full((48, 64, 3), (30, 200, 60), np.uint8)
    frame = av.VideoFrame.from_ndarray(colour, "rgb24")
    with av.open("a.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, {"crf": "5", "colorspace": "bt709"})
        stream.height, stream.width = 48, 64
        file.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        file.mux(stream.encode(None))
    assert np.abs(next(Video("a.mp4", 1).frames(1)).rgb() - colour.astype(int)).max() <= 3
