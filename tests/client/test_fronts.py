"""Both protocols and both clients give the same results."""

import asyncio
import inspect
import threading

import numpy as np
import pytest

from preproc_gen.client import AsyncClient, Client, ImageError, InputError, ServerError
from tests.support.commands import cli, cli_json
from tests.support.expectations import is_right
from tests.support.images import noise, photo

pytestmark = pytest.mark.slow

GREEN = np.full((64, 64, 3), (0, 255, 0), np.uint8)


@pytest.fixture(params=["gRPC", "HTTP"])
def url(server, request):
    return server.url if request.param == "gRPC" else f"http://127.0.0.1:{server.ports.http}/"


def test_the_async_client_has_the_same_methods():
    public = [name for name, _ in inspect.getmembers(Client, inspect.isroutine) if name[0] != "_"]
    assert {"local", "detect", "read", "iter_detect"} <= set(public)
    for name in (*public, "__init__"):
        sync, asynchronous = (
            inspect.signature(getattr(kind, name)).parameters for kind in (Client, AsyncClient)
        )
        assert [(key, item.default) for key, item in sync.items()] == [
            (key, item.default) for key, item in asynchronous.items()
        ]


def test_a_long_run_keeps_its_order_and_fails_only_the_bad_image(url):
    files = [photo(60 + seed % 7, 90 + seed % 5, seed) for seed in range(48)]
    files[17] = files[17][:300]
    with Client(url, "rectangle") as client:
        results = list(client.iter_preprocess(files))
        assert results.pop(17).index == 17 and files.pop(17)
        assert all(is_right(client, *pair) for pair in zip(files, results, strict=True))


def test_detections_raw_outputs_and_classes_arrive_over_either_protocol(url):
    with Client(url, "detector") as client:
        detections, nothing = client.detect([GREEN, GREEN * 0])
        assert (detections.labels, detections.boxes.tolist(), len(nothing)) == (
            ["緑"],
            [[32, 0, 64, 32]],
            0,
        )
        assert len(client.detect(GREEN, iou_threshold=0.99)[0]) == 2
        assert next(client.iter_outputs(GREEN))["labels"].tolist() == ["緑".encode()]
    with Client(url, "classifier") as client:
        assert client.classify(GREEN)[0].labels[0] == "1"
    with pytest.raises(ServerError, match="Did you mean 'detector'"):
        Client(url, "detecter")


def test_async_tasks_share_a_client_and_get_their_own_results(url):
    files = [photo(60 + seed % 7, 90, seed) for seed in range(32)]

    async def camera():
        buffer = np.empty((40, 50, 3), np.uint8)
        for seed in range(50):
            buffer[:] = noise(40, 50, seed)
            yield buffer

    async def main():
        async with AsyncClient(url, "merging") as client:
            *singles, frames = await asyncio.gather(
                *map(client.preprocess, files), client.preprocess(camera())
            )
            assert all(
                is_right(client, file, result)
                for file, (result,) in zip(files, singles, strict=True)
            )
            expected = await client.preprocess([noise(40, 50, seed) for seed in range(50)])
            assert np.array_equal(*([item.pixels for item in run] for run in (frames, expected)))
            kinds = [type(item) async for item in client.iter_preprocess([b"", files[0]])]
            assert kinds[0] is ImageError and kinds[1] is not ImageError
            with pytest.raises(ImageError, match="image 1: it is empty"):
                await client.preprocess([files[0], b"", *files])
            with pytest.raises(InputError, match="no detector"):
                await client.detect(files[0])

    asyncio.run(main())


def test_the_event_loop_runs_while_the_async_client_waits(url):
    released = threading.Event()

    def blocking_source():
        assert released.wait(60), "the loop was blocked"
        yield GREEN

    async def main():
        client = AsyncClient(url, "detector")
        task = asyncio.create_task(client.detect(blocking_source()))
        await asyncio.sleep(0.2)
        released.set()
        assert (await task)[0].labels == ["緑"]
        await client.close()

    asyncio.run(main())


def test_every_command_that_takes_a_url_speaks_http(server, here):
    url = f"--url=http://127.0.0.1:{server.ports.http}"
    (here / "a.jpg").write_bytes(photo())
    assert cli_json("infer", "a.jpg", url)["shape"] == [3, 640, 640]
    assert "ultralytics" in cli_json("audit", url, "--model=letterbox")["fitting_presets"]
    quick = ["--rounds=1", "--seconds=0", "--concurrency=2", "--images=a.jpg", "--bursts=1"]
    assert "bare HTTP" in cli("bench", url, *quick).stdout


def test_a_faulty_http_url_is_explained(server):
    with pytest.raises(ServerError, match="usually 8000"):
        Client(f"http://{server.url}", timeout=0.5)
    for url, words in (
        ("http://", "HOST:PORT"),
        ("http://a:b@127.0.0.1", "header"),
        ("http://127.0.0.1:x", "HOST"),
    ):
        with pytest.raises(InputError, match=words):
            Client(url)
    with pytest.raises(InputError, match="https://"):
        Client(f"http://127.0.0.1:{server.ports.http}", ssl=True)


def test_detections_convert_to_the_format_of_supervision(server):
    import supervision as sv

    with Client(server.url, "detector") as client:
        detections, nothing = (item.to_supervision() for item in client.detect([GREEN, GREEN * 0]))
    assert (detections.xyxy.tolist(), list(detections["class_name"]), len(nothing)) == (
        [[32, 0, 64, 32]],
        ["緑"],
        0,
    )
    for annotator in (sv.BoxAnnotator(), sv.LabelAnnotator()):
        assert annotator.annotate(GREEN * 0, detections).any()
        assert not annotator.annotate(GREEN * 0, nothing).any()
