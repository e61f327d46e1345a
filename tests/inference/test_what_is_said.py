from fractions import Fraction

import av
import numpy as np
import pytest

from preproc_gen.client.folders import find_images
from preproc_gen.inference.video.reading import Video, is_video
from preproc_gen.protocol.errors import InputWarning
from tests.support.images import photo


def write(path, container, codec="libx264", pixel_aspect=1):
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, 10)
        stream.width = stream.height = 64
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        for level in (60, 120, 180):
            file.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(np.full((64, 64, 3), level, "u1"), "rgb24")
                )
            )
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
def test_a_bare_stream_is_read_and_its_times_are_said_to_be_assumed(name, container, codec, here):
    assert is_video(write(name, container, codec))
    with pytest.warns(InputWarning, match="no timestamps"):
        levels = [frame.rgb().mean() for frame in Video(name, 5).frames(1)]
    assert levels == pytest.approx([60, 120, 180], abs=3)


@pytest.mark.parametrize("name", ["clip.MOV", "raw.dng"])
def test_what_a_folder_holds_beside_its_photos_is_named(name, here):
    for each in ("a.jpg", "a.txt", name):
        (here / each).write_bytes(photo(8, 8))
    with pytest.warns(InputWarning, match=name) as said:
        assert find_images([here]) == [here / "a.jpg"]
    assert len(said) == 1
