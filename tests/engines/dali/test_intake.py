"""Decoding and refusing. test_dali_versions.py runs this file under the target's DALI too."""

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import corpus
from tests.support.graphs import UNRESIZED, bare_graph, pipeline
from tests.support.images import bad_uploads, encoded, noise, photo

FILES = corpus.ordinary_files()
BAD = bad_uploads()


@pytest.fixture(scope="module")
def through_sdk():
    return pipeline(UNRESIZED)[1]


@pytest.fixture(scope="module")
def directly():
    return bare_graph(UNRESIZED)


@pytest.mark.parametrize("name", FILES)
def test_an_ordinary_file_gives_its_pixels(through_sdk, name):
    data, wanted, leeway = FILES[name]
    output = through_sdk.run(data)
    assert output.geometry[:2] == wanted.shape[:2]
    assert cv2.absdiff(output.pixels, wanted).max() <= leeway


@pytest.mark.parametrize("name", FILES)
def test_sent_directly_a_file_is_right_or_refused(directly, name):
    data, wanted, leeway = FILES[name]
    try:
        pixels = directly(data)[0][0]
    except RuntimeError as error:
        assert "image refused: " in str(error)
        assert name in ("GIF", "AVIF") or name.startswith(("WEBP ", "grey TIFF"))
    else:
        assert pixels.shape == wanted.shape
        assert cv2.absdiff(pixels, wanted).max() <= leeway


@pytest.mark.parametrize("name", ["GIF", "AVIF", "WEBP 6"])
def test_what_the_decoder_misreads_never_reaches_it(directly, name):
    with pytest.raises(RuntimeError, match=f"image refused: .*(?i:{name.split()[0]})"):
        directly(FILES[name][0])


@pytest.mark.parametrize("name", BAD)
def test_a_bad_upload_is_refused_with_its_cause_and_the_graph_recovers(directly, name):
    data, cause = BAD[name]
    with pytest.raises(RuntimeError, match=f"image refused: .*{cause}"):
        directly(data)
    assert directly(photo(30, 40))[0][0].shape == (30, 40, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP", "TIFF"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_a_truncated_file_never_gives_a_tensor(directly, kind, share):
    data = encoded(corpus.UPRIGHT, kind)
    with pytest.raises(RuntimeError, match="image refused: "):
        directly(data[: int(len(data) * share)])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation_can_be_ignored_as_image_open_does(kind, orientation, tmp_path):
    path = tmp_path / "photo"
    path.write_bytes(corpus.rotated(orientation, kind, lossless=True))
    graph = pipeline(UNRESIZED | {"decode": {"exif_orientation": False}})[1]
    assert np.array_equal(graph.run(path).pixels, np.asarray(Image.open(path)))


def test_the_limits_come_from_the_spec():
    run = bare_graph({"limits": {"megapixels": 0.01, "megabytes": 0.02}})
    assert run(photo(100, 100))[1][0][0] == 100
    with pytest.raises(RuntimeError, match=r"over the limit of 0\.01 megapixels"):
        run(photo(100, 101))
    with pytest.raises(RuntimeError, match=r"over the limit of 0\.02 MB"):
        run(encoded(noise(90, 90)))


def test_all_nine_exif_photos_show_the_same_scene(data):
    graph = pipeline({"resize": {"height": 64, "width": 64, "filter": "pillow_bilinear"}})[1]
    outputs = [graph.run(path).pixels for path in sorted((data / "exif").glob("*.jpg"))]
    assert len(outputs) == 9
    assert max(np.abs(output - outputs[1]).mean() for output in outputs) < 0.005
