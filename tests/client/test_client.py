import socket
import subprocess
import sys

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

import preproc_gen.client
from preproc_gen.client import Client, ImageError, InputError, ServerError, collate
from tests.support import corpus
from tests.support.expectations import is_right
from tests.support.images import encoded, noise, photo
from tests.support.servers import stock_infer

pytestmark = pytest.mark.slow


def test_importing_the_sdk_loads_no_heavy_library():
    program = "import sys, preproc_gen.client; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "tritonclient" in loaded
    assert not {"nvidia", "cv2", "PIL", "pydantic", "onnx"} & set(loaded)


def test_the_sdk_exports_its_public_names():
    assert set(preproc_gen.client.__all__) >= {
        *("Client", "Geometry", "Preprocessed", "Detections", "Classification", "collate"),
        *("PreprocGenError", "InputError", "ImageError", "ServerError"),
    }


@pytest.mark.parametrize("protocol", [tritonclient.grpc, tritonclient.http], ids=["gRPC", "HTTP"])
def test_tritonclient_gets_the_same_outputs_as_the_sdk_and_may_ask_for_a_subset(server, protocol):
    port = server.ports.grpc if protocol is tritonclient.grpc else server.ports.http
    stock, file = protocol.InferenceServerClient(f"127.0.0.1:{port}"), photo(427, 640)
    reply = stock_infer(stock, "letterbox", (), protocol, image=file)
    assert reply.as_numpy("geometry").tolist() == [[427, 640, 427, 640, 106, 0, 640, 640]]
    with Client(server.url) as client:
        assert np.array_equal(reply.as_numpy("pixels")[0], client.preprocess(file)[0].pixels)
    subset = stock_infer(stock, "letterbox", ["geometry"], protocol, image=file)
    assert (subset.as_numpy("pixels"), subset.as_numpy("geometry").shape) == (None, (1, 8))


@pytest.mark.parametrize("name", ["letterbox", "raw"])
def test_paths_bytes_and_arrays_come_back_in_order(server, name, tmp_path):
    arrays = [noise(20 + index, 90 - index) for index in range(30)]
    files = [encoded(array) for array in arrays]
    for index, file in enumerate(files):
        (tmp_path / f"{index}.JPG").write_bytes(file)
    forms = [
        (arrays[index], file, tmp_path / f"{index}.JPG", str(tmp_path / f"{index}.JPG"))[index % 4]
        for index, file in enumerate(files)
    ]
    with Client(server.url, name) as client:
        assert client.preprocess([]) == []
        for images in (forms, iter(forms)):
            results = client.preprocess(images)
            assert all(is_right(client, *pair) for pair in zip(files, results, strict=True))


def test_every_ordinary_kind_of_file_works_in_shared_batches(server):
    files = {name: file for name, (file, _, _) in corpus.ordinary_files().items()}
    with Client(server.url, "merging") as client:
        results = dict(zip(files, client.preprocess(files.values()), strict=True))
        assert [name for name in files if not is_right(client, files[name], results[name])] == []


def test_the_error_for_a_wrong_array_gives_its_index(server):
    with Client(server.url) as client, pytest.raises(ImageError, match=r"image 1: .*float64"):
        client.preprocess([noise(4, 4), np.zeros((4, 4, 3))])


def test_samples_of_one_batch_get_their_own_fill(server):
    files, fills = [photo(40, 90)] * 8, [(index, 100, 255 - index) for index in range(8)]
    with Client(server.url, "filled", concurrency=1) as client:
        for fill, result in zip(fills, client.preprocess(files, fill=fills), strict=True):
            assert is_right(client, files[0], result, fill=fill)
        assert is_right(client, files[0], client.preprocess(files[0])[0], fill=(114, 114, 114))


def test_a_request_may_choose_its_size_and_a_wrong_option_is_refused(server):
    file, sizes = photo(), [(32, 64), (200, 100), (1, 1)]
    with Client(server.url, "requested") as client:
        for size, result in zip(sizes, client.preprocess([file] * 3, size=sizes), strict=True):
            assert is_right(client, file, result, size=size)
        assert client.preprocess(file)[0].pixels.shape == (3, 96, 96)
        for wrong_option in ({"size": 0}, {"size": 5000}, {"fill": 300}, {"size": sizes}):
            with pytest.raises(InputError, match=next(iter(wrong_option))):
                client.preprocess(file, **wrong_option)
    with Client(server.url) as client, pytest.raises(InputError, match="per_request=fill"):
        client.preprocess(file, fill=0)


def test_collate_pads_with_zeros_and_masks_them(server):
    with Client(server.url, "unpadded") as client:
        wide, tall = client.preprocess([photo(48, 96), photo(96, 32)])
    batch, mask = collate([wide, tall])
    assert (batch.shape, mask.dtype) == ((2, 3, 96, 96), np.int64)
    assert np.array_equal(batch[0], np.pad(wide.pixels, [(0, 0), (0, 48), (0, 0)]))
    assert np.array_equal(mask[1], np.pad(tall.mask, [(0, 0), (0, 64)]))


def test_an_absent_server_or_model_is_explained(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ServerError, match=r"No Triton answers.*preproc-gen serve"):
            Client(f"127.0.0.1:{unused.getsockname()[1]}", timeout=0.5)
    with pytest.raises(ServerError, match="usually 8001"):
        Client(f"127.0.0.1:{server.ports.http}", timeout=0.5)
    with pytest.raises(ServerError, match="Did you mean 'letterbox'"):
        Client(server.url, "leterbox")
    with pytest.raises(InputError, match="not an ensemble that preproc-gen wrote"):
        Client(server.url, "letterbox_preprocess")
    with pytest.raises(InputError, match="HOST:PORT"):
        Client(f"grpc://{server.url}")
