"""The guard, and the lean graph behind it. test_dali_versions.py runs this under each old DALI."""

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
from preproc_gen.resolve.loading import spec_from
from preproc_gen.runtime.refusals import Refused
from preproc_gen.runtime.screening import screen_request
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.spec.limits import upload_limits
from tests.support import corpus
from tests.support.commands import generate
from tests.support.graphs import UNRESIZED, bare_graph, pipeline
from tests.support.images import encoded, noise, photo
from tests.support.servers import stock_infer

LIMITS = upload_limits(spec_from({}))
ON_GPU = {"serving": {"device": "gpu"}}
ROTATED = corpus.rotated(6, "JPEG")


def damaged_png():
    data = bytearray(encoded(noise(60, 80)))
    data[60:4000] = bytes(3940)
    return bytes(data)


def twelve_bit_jpeg():
    return photo().replace(b"\xff\xc0\x00\x11\x08", b"\xff\xc1\x00\x11\x0c")


@pytest.mark.parametrize(
    ("settings", "most"), [({}, 30), (ON_GPU, 24), ({"preset": "imagenet"}, 125)], ids=str
)
def test_the_graph_is_lean_and_only_reads_the_file(settings, most):
    operators = parse(build_model(spec_from(settings))).operators
    readers = [each.name for each in operators if "image" in [edge.name for edge in each.inputs]]
    assert len(operators) <= most
    assert sorted(readers) == ["experimental__PeekImageShape", "experimental__decoders__Image"]


def test_a_file_is_mended_in_place_by_one_byte():
    sent = corpus.with_xmp_first(ROTATED, comment=60_000)
    file = np.frombuffer(bytearray(sent), np.uint8)
    screen_request(LIMITS, [file], None)
    assert np.count_nonzero(file != np.frombuffer(sent, np.uint8)) == 1


@given(st.sampled_from(["JPEG", "PNG"]), st.integers(0, 200_000), st.binary(max_size=300))
def test_the_end_of_a_padded_file_is_found_and_a_missing_one_is_not(kind, zeros, trailer):
    whole = encoded(np.zeros((300, 300, 3), np.uint8), kind)
    assert LIMITS.screen(whole + trailer + bytes(zeros)).kind == kind
    with pytest.raises(Refused, match="truncated"):
        LIMITS.screen(whole[:-2] + bytes(zeros))


@pytest.mark.parametrize(("file", "cause"), [(damaged_png, "corrupt PNG"), (twelve_bit_jpeg, "12")])
def test_what_would_rebuild_the_pipeline_stops_at_the_guard(file, cause):
    with pytest.raises(ValueError, match=f"image refused: .*{cause}"):
        screen_request(LIMITS, [np.frombuffer(file(), np.uint8)], None)


def test_a_damaged_chunk_without_pixels_is_passed_over():
    png = encoded(corpus.UPRIGHT)
    noted = png[:33] + struct.pack(">I4s", 3, b"tEXt") + b"a\0b" + bytes(4) + png[33:]
    assert np.array_equal(bare_graph(UNRESIZED)(noted)[0][0], corpus.UPRIGHT)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_packed_png_never_reaches_a_gpus_decoder(bits):
    picture = Image.fromarray(corpus.UPRIGHT).quantize(2**bits)
    file, wanted = encoded(picture, bits=bits), np.asarray(picture.convert("RGB"))
    assert np.array_equal(bare_graph(UNRESIZED)(file)[0][0], wanted)
    with pytest.raises(RuntimeError, match="fewer than 8 bits"):
        bare_graph(UNRESIZED | ON_GPU)(file)
    assert np.array_equal(pipeline(UNRESIZED | ON_GPU)[1].run(file).pixels, wanted)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("guard") / "models"
    tag = "--triton=26.02" if DALI_VERSION.startswith("1.") else "--triton=26.06"
    flags = [tag, "--set=serving={dynamic_batching: true, queue_delay_microseconds: 300000}"]
    flags += ["--set=limits={megapixels: 0.1, batch_megapixels: 0.4}", "--size=216"]
    generate(repository, "letterbox", *flags, "--set=serving.instances=2")
    with LocalServer(repository) as running:
        yield running


@pytest.mark.slow
@pytest.mark.parametrize("model", ["letterbox", "letterbox_preprocess"])
def test_a_stock_client_passes_the_guard_under_either_name(server, model):
    stock = tritonclient.grpc.InferenceServerClient(server.url)
    assert [each.name for each in stock.get_model_config(model).config.input] == ["image"]
    wanted = stock_infer(stock, model, image=ROTATED).as_numpy("pixels")
    for comment in (0, 9000):
        hidden = corpus.with_xmp_first(ROTATED, comment)
        assert np.array_equal(stock_infer(stock, model, image=hidden).as_numpy("pixels"), wanted)
    bad = [corpus.rotated(6, "WEBP"), encoded(corpus.UPRIGHT, "BMP")[:-99], damaged_png()]
    for file in [*bad, *corpus.odd_samples().values()]:
        with pytest.raises(InferenceServerException, match="image refused") as refusal:
            stock_infer(stock, model, image=file)
        assert refusal.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert (
        stock.get_inference_statistics("letterbox_dali").model_stats[0].inference_stats.fail.count
        == 0
    )


@pytest.mark.slow
def test_large_files_run_alone_and_ordinary_ones_are_merged(server):
    stock = tritonclient.grpc.InferenceServerClient(server.url)

    def executions_for(file):
        before = stock.get_inference_statistics("letterbox_dali").model_stats[0].execution_count
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: stock_infer(stock, "letterbox", image=file), range(8)))
        after = stock.get_inference_statistics("letterbox_dali").model_stats[0].execution_count
        return after - before

    assert executions_for(photo(300, 300)) == 8
    assert executions_for(photo(200, 200)) < 8
