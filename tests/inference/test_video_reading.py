"""These tests cover reading frames from video files."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from preproc_gen.inference.video.reading import Video, is_video
from preproc_gen.protocol.errors import InputWarning
from tests.support import videos


def write(path, container, codec="libx264", pixel_aspect=1):
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, 10)
        stream.width = stream.height = 64
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        for level in (60, 120, 180):
            frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), level, "u1"), "rgb24")
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return str(path)


def test_wide_pixels_are_shown_as_a_player_shows_them(here):
    with pytest.warns(InputWarning, match="2 times as wide"):
        video = Video(write("clip.mp4", "mp4", pixel_aspect=2), 5)
    assert [frame.rgb().shape for frame in video.frames(1)] == [(64, 128, 3)] * 3


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [("a.264", "h264", "libx264"), ("a.h265", "hevc", "libx265"), ("a.265", "hevc", "libx265")],
)
def test_a_bare_stream_is_read_and_warns_that_its_times_are_assumed(name, container, codec, here):
    assert is_video(write(name, container, codec))
    with pytest.warns(InputWarning, match="no timestamps"):
        levels = [frame.rgb().mean() for frame in Video(name, 5).frames(1)]
    assert levels == pytest.approx([60, 120, 180], abs=3)


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_a_phones_recording_is_read_as_opencv_shows_it(rotation, here):
    path = videos.write("a.mov", range(2), rotation=rotation)
    player = cv2.VideoCapture(path)
    player.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    rgb, opencv_bgr = next(Video(path, 1).frames(1)).rgb(), player.read()[1]
    assert rgb.shape == opencv_bgr.shape == ((64, 48, 3) if rotation % 180 else (48, 64, 3))
    assert np.abs(rgb[..., ::-1] - opencv_bgr.astype(int)).mean() < 2


def test_hd_video_is_converted_by_its_own_colour_matrix(here):
    colour = np.full((48, 64, 3), (30, 200, 60), np.uint8)
    frame = av.VideoFrame.from_ndarray(colour, "rgb24")
    with av.open("a.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, {"crf": "5", "colorspace": "bt709"})
        stream.height, stream.width = 48, 64
        file.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        file.mux(stream.encode(None))
    assert np.abs(next(Video("a.mp4", 1).frames(1)).rgb() - colour.astype(int)).max() <= 3
