"""The SDK accepts images in many forms, and sends each one as it was when it was passed."""

import io
import json
import threading
import time

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from preproc_gen.client import Client, ImageError, InputError, Latest
from tests.support import corpus
from tests.support.commands import cli
from tests.support.expectations import is_right
from tests.support.images import encoded, noise, photo

pytestmark = pytest.mark.slow

FRAMES = [noise(40, 50, seed) for seed in range(60)]
FILES = [encoded(frame, "BMP") for frame in FRAMES]


def into_one_array(folder):
    buffer = np.empty_like(FRAMES[0])
    for frame in FRAMES:
        buffer[:] = frame
        yield buffer


def into_one_bytearray(folder):
    buffer = bytearray(FILES[0])
    for file in FILES:
        buffer[:] = file
        yield memoryview(buffer)


def into_one_file(folder):
    for file in FILES:
        (folder / "frame.bmp").write_bytes(file)
        yield folder / "frame.bmp"


class VideoReader:
    """Has a length, as a list does, but reuses one buffer for all its frames."""

    def __init__(self, folder):
        self.frames = into_one_array(folder)

    def __len__(self):
        return len(FRAMES)

    def __iter__(self):
        return self.frames


@pytest.mark.parametrize("source", [into_one_array, into_one_bytearray, into_one_file, VideoReader])
@pytest.mark.parametrize("name", ["raw", "filled"])
def test_a_source_that_reuses_its_buffer_gets_each_frames_own_result(
    server, source, name, tmp_path
):
    fills = [(index, 0, 0) for index in range(len(FILES))] if name == "filled" else None
    with Client(server.url, name) as client:
        results = client.preprocess(source(tmp_path), fill=fills)
        for index, (file, result) in enumerate(zip(FILES, results, strict=True)):
            assert is_right(client, file, result, fill=fills and fills[index])


@pytest.mark.parametrize("count", [2, 4])
def test_an_iterator_must_have_as_many_images_as_rows(server, count):
    with Client(server.url, "filled") as client, pytest.raises(InputError, match="has 3 rows"):
        client.preprocess(iter(FILES[:count]), fill=np.zeros((3, 3)))


def test_open_files_are_images(server, tmp_path):
    written = io.BytesIO()
    written.write(photo())
    (tmp_path / "a.jpg").write_bytes(photo())
    with Client(server.url, "merging") as client, (tmp_path / "a.jpg").open("rb") as file:
        results = client.preprocess(io.BytesIO(photo())) + client.preprocess([written, file])
        assert [is_right(client, photo(), result) for result in results] == [True] * 3
        with pytest.raises(ImageError, match="it is a StringIO"):
            client.preprocess(io.StringIO("text"))


def test_infer_goes_on_past_faulty_tags_and_links(server, here):
    (here / "in").mkdir()
    tiff = encoded(corpus.UPRIGHT, "TIFF", dpi=(72, 72))
    (here / "in/a.tif").write_bytes(corpus.with_tag_as_text(tiff, 273, 4))
    (here / "in/b.tif").write_bytes(corpus.with_tag_as_text(tiff, 282, 5))
    (here / "in/c.jpg").write_bytes(corpus.with_faulty_exif("JPEG"))
    (here / "in/d.jpg").symlink_to("d.jpg")
    (here / "in/e.jpg").write_bytes(b"\xff\xd8" + b"\xff\x01" * 1_000_000)
    command = [
        "infer",
        "in",
        "in/d.jpg",
        "--url",
        server.url,
        "--json",
        "--name=detector",
        "--draw=out",
    ]
    lines = list(map(json.loads, cli(*command, status=2).stdout.splitlines()))
    assert [line.get("width") for line in lines] == [None, 162, 162, None, None, None]
    assert "tag 273" in lines[0]["error"] and "symbolic links" in lines[3]["error"]
    assert sorted(path.name for path in (here / "out").iterdir()) == ["b.tif.jpg", "c.jpg"]


def test_pillow_images_and_bgr_arrays_give_the_same_pixels_as_an_rgb_array(server):
    rgb = corpus.UPRIGHT
    turned = Image.open(io.BytesIO(corpus.rotated(6, "PNG")))
    with Client(server.url, "raw") as client, Client(server.url, "raw", bgr=True) as opencv:
        expected, *others = client.preprocess([rgb, Image.fromarray(rgb).convert("RGBA"), turned])
        others += opencv.preprocess([rgb[..., ::-1], encoded(rgb), Image.fromarray(rgb)])
    assert all(np.array_equal(result.pixels, expected.pixels) for result in others)


def test_a_heic_photo_comes_upright(server, here):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = pillow_heif.from_pillow(Image.fromarray(np.rot90(corpus.UPRIGHT)))
    stored.save("IMG_1.HEIC", quality=-1, chroma=444, exif=exif.tobytes())
    with Client(server.url) as client:
        decoded, expected = client.preprocess([here, corpus.UPRIGHT])
    assert decoded.geometry == expected.geometry
    assert np.abs(decoded.pixels - expected.pixels).max() * 255 < 4


def test_a_slow_source_gets_a_result_before_it_is_asked_for_the_next_frame(server):
    yielded_frames = []

    def camera():
        for frame in FRAMES[:8]:
            time.sleep(0.2)
            yielded_frames.append(frame)
            yield frame

    with Client(server.url, "raw") as client:
        results = client.iter_preprocess(camera())
        lags = [len(yielded_frames) - count for count, _ in enumerate(results, 1)]
    assert len(lags) == 8 and min(lags[:4]) == 0


def test_latest_drops_a_frame_once_a_newer_one_has_arrived(server):
    answered, read = threading.Event(), threading.Event()

    def camera():
        yield FRAMES[0]
        answered.wait(60)
        yield from into_one_array(None)
        read.set()

    with Client(server.url, "raw") as client:
        live = Latest(camera())
        results = client.iter_preprocess(live)
        assert is_right(client, FILES[0], next(results))
        answered.set()
        read.wait(60)
        (last,) = results
        assert is_right(client, FILES[-1], last) and live.dropped == len(FRAMES) - 1
