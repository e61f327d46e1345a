"""The guard keeps bad files from failing others. This also runs under each older DALI."""

import base64
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tritonclient.utils import InferenceServerException

from preproc_gen.build.engines.dali.build import build_model
from preproc_gen.build.engines.dali.runner import DALI_VERSION
from preproc_gen.build.engines.dali.serialized import parse
from preproc_gen.reference.scene import scene
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.guard import Guard
from preproc_gen.runtime.operation import Host
from preproc_gen.runtime.refusals import BadRequest, Refused
from preproc_gen.runtime.screening import screen_request
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.spec.limits import upload_limits
from tests.support import corpus
from tests.support.commands import generate
from tests.support.graphs import UNRESIZED, bare_graph
from tests.support.images import (
    encoded,
    noise,
    photo,
    png_from_chunks,
    png_with_broken_data,
    tiff,
)
from tests.support.servers import stock_infer

LIMITS = upload_limits(spec_from({"engine": "dali"}))
ON_GPU = {"serving": {"device": "gpu"}}
ROTATED = corpus.rotated(6, "JPEG")
SMALL = scene(40, 56)
ORDINARY = {
    "baseline JPEG": encoded(SMALL, "JPEG", orientation=6),
    "progressive JPEG": encoded(SMALL, "JPEG", progressive=True),
    "JPEG with restarts": encoded(SMALL, "JPEG", restart_marker_rows=1, subsampling=1),
    "grey JPEG": encoded(SMALL[..., 0], "JPEG", optimize=True),
    "PNG": encoded(SMALL, dpi=(72, 72)),
    "palette PNG": encoded(Image.fromarray(SMALL).quantize(40), transparency=3),
}


def open_guard(instance=0, takes_base64=False):
    """Return a function from a file to the length of its lane."""
    run = Guard(LIMITS, takes_base64, 1e6).open(Host(instance, None))

    def lane_of(file):
        image = np.array([[file]], object) if takes_base64 else np.frombuffer(file, np.uint8)[None]
        return run({"image": image}, ["checked_image", "lane"])["lane"].shape[1]

    return lane_of


def overwritten(file, start, data):
    return file[:start] + data + file[start + len(data) :]


def with_valid_checksums(png):
    chunks, position = [], 8
    while position + 12 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, position)
        chunks.append((kind, png[position + 8 : position + 8 + length]))
        position += 12 + length
    return png_from_chunks(*chunks)


def files_with_sound_headers_and_bad_data():
    jpeg, progressive = photo(60, 80), ORDINARY["progressive JPEG"]
    webp, lzw = (
        encoded(SMALL, "WEBP", lossless=True),
        encoded(SMALL, "TIFF", compression="tiff_lzw"),
    )
    return {
        "PNG": png_with_broken_data(),
        "JPEG table": overwritten(jpeg, jpeg.index(b"\xff\xc4") + 5, b"\xfe" * 16),
        "JPEG scan": overwritten(progressive, len(progressive) - 60, b"\xff\x4f"),
        "JPEG cut and padded": jpeg[:-200] + bytes(200),
        "WebP": overwritten(webp, 25, b"\xff" * 200),
        "TIFF": overwritten(lzw, 8, b"\xff" * 200),
        "BMP": overwritten(encoded(SMALL, "BMP"), 28, b"\x07"),
        "JPEG 2000": encoded(SMALL, "JPEG2000")[:300],
    }


@pytest.mark.parametrize(
    ("settings", "limit"), [({}, 30), (ON_GPU, 24), ({"preset": "imagenet"}, 125)], ids=str
)
def test_the_graph_has_few_operators_and_only_the_decoder_reads_the_file(settings, limit):
    operators = parse(build_model(spec_from(settings | {"engine": "dali"}))).operators
    readers = [node.name for node in operators if "image" in [edge.name for edge in node.inputs]]
    assert len(operators) <= limit
    assert sorted(readers) == ["experimental__PeekImageShape", "experimental__decoders__Image"]


def test_a_jpeg_with_xmp_first_is_fixed_in_place_by_one_byte():
    sent = corpus.with_xmp_first(ROTATED, comment=60_000)
    file = np.frombuffer(bytearray(sent), np.uint8)
    screen_request(LIMITS, [file], None)
    assert np.count_nonzero(file != np.frombuffer(sent, np.uint8)) == 1


@given(st.sampled_from(["JPEG", "PNG"]), st.integers(0, 200_000), st.binary(max_size=300))
def test_the_end_of_a_padded_file_is_found_and_a_missing_one_is_not(kind, zeros, trailer):
    whole = ORDINARY["PNG" if kind == "PNG" else "baseline JPEG"]
    assert LIMITS.screen(whole + trailer + bytes(zeros)).kind == kind
    with pytest.raises(Refused, match="truncated"):
        LIMITS.screen(whole[:-2] + bytes(zeros))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (overwritten(encoded(noise(60, 80)), 60, bytes(3940)), "corrupt PNG.*checksum"),
        (png_with_broken_data(), "corrupt PNG.*compressed data"),
        (photo().replace(b"\xff\xc0\x00\x11\x08", b"\xff\xc1\x00\x11\x0c"), "12 bits"),
    ],
    ids=["checksum", "data", "12 bits"],
)
def test_a_file_that_would_fail_inside_dali_is_refused_by_the_guard(file, cause):
    with pytest.raises(BadRequest, match=f"image refused: .*{cause}"):
        open_guard()(file)


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate", "packbits"])
def test_a_tiff_with_a_damaged_strip_is_refused_where_dali_would_invent_pixels(compression):
    file, lane_of = encoded(SMALL, "TIFF", compression=compression), open_guard()
    assert lane_of(file) > 1
    with pytest.raises(BadRequest, match="corrupt TIFF"):
        lane_of(overwritten(file, 900, bytes(2500)))


def test_a_damaged_chunk_without_pixels_is_ignored():
    png = encoded(corpus.UPRIGHT)
    with_note = png[:33] + struct.pack(">I4s", 3, b"tEXt") + b"a\0b" + bytes(4) + png[33:]
    assert np.array_equal(bare_graph(UNRESIZED)(with_note)[0][0], corpus.UPRIGHT)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_packed_png_is_converted_before_a_gpus_decoder(bits):
    picture = Image.fromarray(SMALL).quantize(2**bits)
    file = encoded(picture, bits=bits)
    gpu_limits = upload_limits(spec_from(ON_GPU))
    (screened,) = screen_request(gpu_limits, [np.frombuffer(file, np.uint8)], None)
    assert not gpu_limits.screen(screened.replacement).is_packed
    run = bare_graph(UNRESIZED)
    for version in (file, screened.replacement):
        assert np.array_equal(run(version)[0][0], picture.convert("RGB"))


def test_ordinary_and_converted_files_share_a_lane():
    planar = tiff(SMALL.astype(np.uint16) * 257, planar=True)
    assert set(map(open_guard(), [*ORDINARY.values(), planar])) == {1}


def test_no_two_guards_or_neighbouring_requests_get_the_same_private_lane():
    webp, lanes = encoded(SMALL, "WEBP"), []
    for instance in range(3):
        lanes += map(open_guard(instance), [webp] * 8)
        lanes += map(open_guard(instance, takes_base64=True), [base64.b64encode(webp)] * 8)
    assert len(set(lanes)) == len(lanes) and 1 not in lanes


def test_dali_decodes_every_damaged_file_that_may_share_a_batch():
    lane_of, run, generator = open_guard(), bare_graph(UNRESIZED), np.random.default_rng(0)
    shared = held_back = 0
    for name, file in ORDINARY.items():
        for _ in range(120):
            # Half of the damage falls on the headers, where a decoder is strictest.
            start = int(generator.integers(2, generator.choice([min(700, len(file)), len(file)])))
            damage = [
                generator.bytes(1),
                generator.bytes(9),
                b"\xff" + generator.bytes(1),
                bytes(40),
            ]
            damaged = overwritten(file, start, damage[generator.integers(4)])
            damaged = with_valid_checksums(damaged) if "PNG" in name else damaged
            try:
                may_share = lane_of(damaged) == 1
            except BadRequest:
                may_share = False
            if may_share:
                run(damaged)
            shared, held_back = shared + may_share, held_back + (not may_share)
    assert shared > 100 and held_back > 100


@pytest.fixture(scope="module")
def stock_client(tmp_path_factory):
    """Return Triton's own client, for a server that merges requests as on a GPU."""
    repository = tmp_path_factory.mktemp("guard") / "models"
    tag = "--triton=26.02" if DALI_VERSION.startswith("1.") else "--triton=26.06"
    flags = [tag, "--engine=dali", "--size=64", "--set=serving.instances=1"]
    flags += ["--set=serving={dynamic_batching: true, queue_delay_microseconds: 100000}"]
    flags += [
        "--set=limits={megapixels: 0.1, batch_megapixels: 0.4}",
        "--set=serving.max_queue=200",
    ]
    generate(repository, "letterbox", *flags)
    with LocalServer(repository) as server:
        yield tritonclient.grpc.InferenceServerClient(server.url)


def dali_statistics(client):
    return client.get_inference_statistics("letterbox_dali").model_stats[0]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["letterbox", "letterbox_preprocess"])
def test_a_stock_client_passes_the_guard_under_either_name(stock_client, model):
    def pixels(file):
        return stock_infer(stock_client, model, image=file).as_numpy("pixels")

    assert [port.name for port in stock_client.get_model_config(model).config.input] == ["image"]
    for comment in (0, 9000):
        assert np.array_equal(pixels(corpus.with_xmp_first(ROTATED, comment)), pixels(ROTATED))
    planar = tiff(SMALL.astype(np.uint16) * 257, planar=True)
    assert np.array_equal(pixels(planar), pixels(ORDINARY["PNG"]))
    images_before = dali_statistics(stock_client).inference_count
    bad = [corpus.rotated(6, "WEBP"), encoded(SMALL, "BMP")[:-99], png_with_broken_data()]
    for file in [*bad, *corpus.odd_samples().values()]:
        with pytest.raises(InferenceServerException, match="image refused") as refusal:
            pixels(file)
        assert refusal.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert dali_statistics(stock_client).inference_count == images_before


@pytest.mark.slow
def test_large_files_run_alone_and_ordinary_ones_are_merged(stock_client):
    def executions_for(file):
        before = dali_statistics(stock_client).execution_count
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: stock_infer(stock_client, "letterbox", image=file), range(8)))
        return dali_statistics(stock_client).execution_count - before

    assert executions_for(photo(300, 300)) == 8
    assert executions_for(photo(200, 200)) < 8


@pytest.mark.slow
def test_a_bad_upload_fails_only_itself_among_merged_requests(stock_client):
    def succeeds(file):
        try:
            stock_infer(stock_client, "letterbox", image=file)
        except InferenceServerException:
            return False
        return True

    bad = files_with_sound_headers_and_bad_data()
    good = [*list(ORDINARY.values())[:4], ORDINARY["PNG"], encoded(SMALL, "WEBP")]
    requests = [file for bad_file in bad.values() for file in (*good[:3], bad_file, *good[3:])]
    before = dali_statistics(stock_client)
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(succeeds, requests)) == [file in good for file in requests]
    after = dali_statistics(stock_client)
    # Some bad files did reach DALI, and some good ones were merged.
    images = after.inference_count - before.inference_count
    assert images > len(good) * len(bad) > after.execution_count - before.execution_count
