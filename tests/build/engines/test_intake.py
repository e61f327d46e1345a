"""Both engines decode ordinary files and refuse bad ones. This also runs under older DALIs."""

import io
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from preproc_gen.checks.verify.comparison import compare
from preproc_gen.checks.verify.executors import in_process
from preproc_gen.protocol.errors import InputWarning
from preproc_gen.reference.decode import decode
from preproc_gen.resolve.loading import assignment_layer
from preproc_gen.resolve.resolution import resolve
from preproc_gen.runtime.refusals import Refused
from tests.support import corpus, networks
from tests.support.graphs import UNRESIZED, bare_graph, pipeline
from tests.support.images import bad_uploads, encoded, noise, photo

FILES = corpus.ordinary_files()
BAD_UPLOADS = bad_uploads()
ODD_SAMPLE_TIFFS = corpus.odd_samples()


@pytest.fixture(scope="module")
def through_sdk(engine):
    return pipeline(UNRESIZED, engine)[1]


@pytest.fixture(scope="module")
def without_sdk(engine):
    return bare_graph(UNRESIZED, engine)


@pytest.mark.parametrize("name", FILES)
def test_an_ordinary_file_gives_its_pixels(through_sdk, name):
    data, expected, tolerance = FILES[name]
    output = through_sdk.run(data)
    assert output.geometry[:2] == expected.shape[:2]
    assert cv2.absdiff(output.pixels, expected).max() <= tolerance


@pytest.mark.parametrize("name", FILES)
def test_a_file_sent_without_the_sdk_is_right_or_refused(without_sdk, name):
    data, expected, tolerance = FILES[name]
    try:
        pixels = without_sdk(data)[0][0]
    except RuntimeError as error:
        assert "image refused: " in str(error)
        assert name in ("GIF", "AVIF") or name.startswith("WEBP ")
    else:
        assert pixels.shape == expected.shape
        assert cv2.absdiff(pixels, expected).max() <= tolerance


@pytest.mark.parametrize("name", ["GIF", "AVIF"])
def test_a_format_that_the_decoder_lacks_is_refused_by_name(without_sdk, name):
    with pytest.raises(RuntimeError, match=f"image refused: .*{name}"):
        without_sdk(FILES[name][0])


def test_a_rotated_webp_never_reaches_dali(without_sdk, engine):
    file, expected, _ = FILES["WEBP 6"]
    if engine == "python":
        assert np.array_equal(without_sdk(file)[0][0], expected)
    else:
        with pytest.raises(RuntimeError, match="image refused: it is a WebP with EXIF"):
            without_sdk(file)


@pytest.mark.parametrize("name", BAD_UPLOADS)
def test_a_bad_upload_is_refused_with_its_cause_and_the_graph_recovers(without_sdk, name):
    data, cause = BAD_UPLOADS[name]
    with pytest.raises(RuntimeError, match=f"image refused: .*{cause}"):
        without_sdk(data)
    assert without_sdk(photo(30, 40))[0][0].shape == (30, 40, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP", "TIFF"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_a_truncated_file_never_gives_a_tensor(without_sdk, kind, share):
    data = encoded(corpus.UPRIGHT, kind)
    with pytest.raises(RuntimeError, match="image refused: "):
        without_sdk(data[: int(len(data) * share)])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_orientation_can_be_ignored_as_image_open_does(engine, kind):
    executor = pipeline(UNRESIZED | {"decode": {"exif_orientation": False}}, engine)[1]
    for orientation in range(2, 9):
        file = corpus.rotated(orientation, kind, lossless=True)
        assert np.array_equal(executor.run(file).pixels, Image.open(io.BytesIO(file)))


def test_the_limits_come_from_the_spec(engine):
    run = bare_graph({"limits": {"megapixels": 0.01, "megabytes": 0.02}}, engine)
    assert run(photo(100, 100))[1][0][0] == 100
    with pytest.raises(RuntimeError, match=r"over the limit of 0\.01 megapixels"):
        run(photo(100, 101))
    with pytest.raises(RuntimeError, match=r"over the limit of 0\.02 MB"):
        run(encoded(noise(90, 90)))


def test_all_nine_exif_photos_show_the_same_scene(engine, data):
    resize = {"height": 64, "width": 64, "filter": "pillow_bilinear"}
    graph = pipeline({"resize": resize}, engine)[1]
    outputs = [graph.run(path).pixels for path in sorted((data / "exif").glob("*.jpg"))]
    assert len(outputs) == 9
    assert max(np.abs(output - outputs[1]).mean() for output in outputs) < 0.005


@pytest.mark.parametrize("name", ODD_SAMPLE_TIFFS)
def test_a_tiff_of_floats_or_signed_samples_is_refused(through_sdk, without_sdk, name):
    with pytest.raises(Refused, match="scale it to unsigned"):
        through_sdk.run(ODD_SAMPLE_TIFFS[name])
    with pytest.raises(RuntimeError, match="image refused: "):
        without_sdk(ODD_SAMPLE_TIFFS[name])


@pytest.mark.parametrize(
    ("content", "thin"),
    [
        ({"resize": {"mode": "not_smaller", "height": 256, "width": 256}}, (1, 400)),
        ({"preset": "rtdetr"}, (30_000, 1)),
        ({"preset": "ppyoloe"}, (1, 30_000)),
        ({"resize": {"mode": "none"}, "pad": {"margins": {"top": 900}}}, (1, 30_000)),
    ],
    ids=str,
)
def test_a_thin_image_is_not_enlarged_without_limit(engine, content, thin):
    run = bare_graph(content, engine)
    with pytest.raises(RuntimeError, match=r"image refused: .*17 megapixels.*output_megapixels"):
        run(encoded(noise(*thin)))
    with pytest.raises(Refused, match="output_megapixels"):
        pipeline(content, engine)[1].run(noise(*thin))
    assert run(photo(30, 40))[1][0][:2].tolist() == [30, 40]


def test_the_output_limit_comes_from_the_spec(engine):
    rule = {"mode": "not_smaller", "height": 10, "width": 10}
    run = bare_graph({"resize": rule, "limits": {"output_megapixels": 0.001}}, engine)
    assert run(encoded(noise(2, 20)))[0][0].shape == (3, 10, 100)
    with pytest.raises(RuntimeError, match=r"limit of 0\.001 megapixels"):
        run(encoded(noise(2, 21)))


def test_a_batch_is_limited_as_a_whole_and_the_sdk_keeps_within_it(engine):
    content = UNRESIZED | {"resize": {"height": 8, "width": 8}}
    content["limits"] = {"megapixels": 0.01, "batch_megapixels": 0.03}
    run, large, small = bare_graph(content, engine), photo(100, 100), photo(10, 10)
    for batch in ([large] * 3, [small] * 8, [large, *[small] * 6, large], [large]):
        assert len(run(*batch)[0]) == len(batch)
        with pytest.raises(RuntimeError, match=r"together over the limit of 0\.03 megapixels"):
            run(large, small, large, large)
    assert len(pipeline(content, engine)[1].batch([large] * 8)) == 8


def test_a_jpeg_is_turned_however_deep_its_xmp_lies(through_sdk):
    jpeg = corpus.rotated(6, "JPEG")
    late = through_sdk.run(corpus.with_xmp_first(jpeg, comment=9000))
    assert np.array_equal(late.pixels, through_sdk.run(jpeg).pixels)


@pytest.mark.parametrize("preset", ["imagenet", "clip"])
def test_the_python_engine_is_right_without_cykooz_resizer_as_on_arm(preset, monkeypatch):
    monkeypatch.setitem(sys.modules, "cykooz_resizer", None)
    spec, model = pipeline({"preset": preset}, "python")
    assert compare(spec, decode(photo(400, 531)), model.run(photo(400, 531))).ok


def test_a_16_bit_tiff_in_which_0_is_white_is_never_its_negative(through_sdk, without_sdk):
    stored = np.full((8, 8), 65535, np.uint16)
    stored[:4] = 5000
    file = encoded(Image.fromarray(stored), "TIFF", tiffinfo={262: 0})
    expected = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
    assert (
        expected[0, 0, 0] > 200 and cv2.absdiff(through_sdk.run(file).pixels, expected).max() <= 1
    )
    assert cv2.absdiff(without_sdk(file)[0][0], expected).max() <= 1


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP", "PNG"])
def test_pages_and_frames_that_are_left_out_are_reported(through_sdk, kind):
    first, *rest = (Image.new("RGB", (8, 8), colour) for colour in ("white", "red", "blue"))
    with pytest.warns(InputWarning, match="has 3 pages or frames"):
        output = through_sdk.run(encoded(first, kind, save_all=True, append_images=rest))
    assert output.pixels.min() > 250


@pytest.mark.parametrize("color", ["rgb", "bgr"])
@pytest.mark.parametrize("preset", ["ultralytics", "imagenet"])
def test_grey_in_three_channels_matches_the_reference(engine, preset, color):
    settings = {"preset": preset, "decode": {"gray": "pillow"}, "tensor": {"color": color}}
    spec, model = pipeline(settings, engine)
    assert compare(spec, decode(photo(400, 531)), model.run(photo(400, 531))).ok


def test_a_long_line_widens_the_canvas_as_in_paddleocr(engine, tmp_path):
    graph = "(float[N,3,48,W] x) => (float[N,3,48,W] y) { y = Identity(x) }"
    path = networks.save(tmp_path / "m.onnx", graph)
    layers = map(assignment_layer, ["preset=paddleocr", f"model.path={path}", f"engine={engine}"])
    spec = resolve(list(layers)).spec
    model = in_process(spec)
    # The width is 48 times the ratio: rounded up within 320, and down past it.
    for size, resized, canvas in [
        ((30, 101), 162, 320),
        ((37, 701), 909, 909),
        ((48, 320), 320, 320),
    ]:
        output = model.run(encoded(noise(*size)))
        assert (output.geometry[3], output.pixels.shape) == (resized, (3, 48, canvas))
        assert compare(spec, decode(encoded(noise(*size))), output).ok
