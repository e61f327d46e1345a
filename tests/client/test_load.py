"""These tests run many clients at once, some of which send bad files."""

import random
import resource
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from preproc_gen.client import Client, ImageError
from tests.support import corpus
from tests.support.commands import generate
from tests.support.expectations import is_right
from tests.support.images import bad_uploads, encoded, noise, photo, png_claiming
from tests.support.servers import serving, stock_infer

pytestmark = pytest.mark.slow

BAD = list(bad_uploads().values())


def uploads(seed, count=20, bad=BAD):
    """Return pairs of a file and the reason to refuse it. Nine in ten are good, and have None."""
    generator = random.Random(seed)
    sizes = [(generator.randint(20, 200), generator.randint(20, 200)) for _ in range(count)]
    files = [(photo(*size, seed), None) for size in sizes]
    for index in range(seed, count, 10) if bad else ():
        files[index] = generator.choice(bad)
    return files


def run_on_8_threads(work):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, range(8)))


def merged_batches(server, name):
    """Count the batches of more than one image that the pipeline's DALI model has run."""
    stock = tritonclient.grpc.InferenceServerClient(server.url)
    (statistics,) = stock.get_inference_statistics(f"{name}_dali").model_stats
    return sum(
        batch.compute_infer.count for batch in statistics.batch_stats if batch.batch_size > 1
    )


def check_through_sdk(url, name, files):
    with Client(url, name) as client:
        results = client.iter_preprocess([file for file, _ in files])
        for index, ((file, cause), result) in enumerate(zip(files, results, strict=True)):
            if cause:
                assert (result.index, cause in result.reason) == (index, True)
            else:
                assert not isinstance(result, ImageError), result
                assert is_right(client, file, result)


@pytest.mark.parametrize("name", ["merging", "rectangle", "unpadded"])
def test_with_one_upload_in_ten_bad_every_good_image_is_right(server, name):
    run_on_8_threads(lambda seed: check_through_sdk(server.url, name, uploads(seed)))
    assert merged_batches(server, name) > 0


def test_a_cpu_repository_serves_concurrent_clients_on_a_host_with_no_driver(driverless):
    run_on_8_threads(lambda seed: check_through_sdk(driverless.url, "letterbox", uploads(seed)))


def test_concurrent_requested_sizes_never_mix(server):
    def work(seed):
        with Client(server.url, "requested") as client:
            file, size = photo(seed=seed), (30 + seed, 90 - seed)
            results = client.preprocess([file] * 10, size=size)
            return all(is_right(client, file, result, size=size) for result in results)

    assert all(run_on_8_threads(work))
    assert merged_batches(server, "requested") > 0


@pytest.mark.parametrize("name", ["rectangle", "unpadded"])
def test_a_request_that_could_mix_shapes_is_refused_by_the_ensemble(server, name):
    stock = tritonclient.grpc.InferenceServerClient(server.url)
    with pytest.raises(InferenceServerException, match="batch-size must be <= 1"):
        stock_infer(stock, name, image=np.stack([np.frombuffer(photo(), np.uint8)] * 2))


def test_a_stock_clients_bad_upload_fails_alone(server):
    bad = [*BAD, (corpus.rotated(6, "WEBP"), "WebP"), (encoded(noise(9, 9), "GIF"), "GIF")]

    def work(seed):
        stock = tritonclient.grpc.InferenceServerClient(server.url)
        for file, cause in uploads(seed, bad=bad):
            if cause:
                with pytest.raises(InferenceServerException, match=f"image refused: .*{cause}"):
                    stock_infer(stock, "merging", image=file)
            else:
                assert stock_infer(stock, "merging", image=file).as_numpy("pixels").any()

    run_on_8_threads(work)


def corrupt_png():
    """Return a PNG with a valid header and checksums, whose fault only a decoder can find."""
    data = encoded(noise(60, 80))
    chunk = b"IDAT" + bytes(4000)
    return (
        data[:33]
        + struct.pack(">I", 4000)
        + chunk
        + struct.pack(">I", zlib.crc32(chunk))
        + data[-12:]
    )


def test_good_images_succeed_beside_corrupt_files_that_pass_the_guard(server):
    bad = [(corrupt_png(), "corrupt")]
    run_on_8_threads(lambda seed: check_through_sdk(server.url, "merging", uploads(seed, bad=bad)))


def test_a_huge_image_is_refused_and_48_megapixels_work_under_a_memory_cap(tmp_path):
    generate(tmp_path / "models", "letterbox")

    def cap():
        # Decoding the 400 megapixels below would need 1.2 GB more than an idle process.
        resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
        # The limit counts every thread's unused stack, and Triton has 34 threads for each instance.
        resource.setrlimit(resource.RLIMIT_STACK, (4 << 20,) * 2)

    large = encoded(np.tile(noise(6, 8), (1000, 1000, 1)), "JPEG", quality=50)
    with serving(tmp_path / "models", preexec_fn=cap) as server, Client(server.url) as client:
        stock = tritonclient.grpc.InferenceServerClient(server.url)
        with pytest.raises(InferenceServerException, match="over the limit of 120 megapixels"):
            stock_infer(stock, "letterbox", image=png_claiming(20_000, 20_000))
        with pytest.raises(InferenceServerException, match="over the limit of 128 MB"):
            stock_infer(stock, "letterbox", image=photo().ljust(128_000_001, b"\1"))
        with pytest.raises(ImageError, match="over the limit of 128 MB"):
            client.preprocess(photo().ljust(128_000_001, b"\1"))
        assert is_right(client, large, client.preprocess(large)[0])
