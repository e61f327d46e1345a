import itertools
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import tritonclient.grpc

from preproc_gen.client import Client, PreprocGenError, ServerError
from preproc_gen.client.connection import Connection
from preproc_gen.serving.server.local import LocalServer
from tests.support import ROOT, networks
from tests.support.commands import cli, cli_json, eventually, generate, refusal, snapshot
from tests.support.images import encoded
from tests.support.servers import serving, stock_infer

pytestmark = pytest.mark.slow

SMALL = ["--engine=python", "--set=limits.megapixels=0.1"]
# What each version answers for a red image of level 255: the best class, its name, and the canvas.
ANSWERS = {(0, "red", 32): 1, (2, "rouge", 48): 2}


def add_version(here, number, repository="models"):
    """Each even one has another input size, channel order and labels."""
    side, color, labels = (
        (32, "rgb", "[red, green, blue]") if number % 2 else (48, "bgr", "[bleu, vert, rouge]")
    )
    model = networks.colour_detector(here / f"{number}.onnx", side=side)
    flags = [
        "--model",
        model,
        "--decoder=yolov8",
        "--color",
        color,
        f"--set=model.labels={labels}",
        *SMALL,
    ]
    return generate(repository, "letterbox", *flags, *["--new-version"] * (number > 1))


def red(number):
    level = 128 + number % 128
    return encoded(np.full((20, 20, 3), (level, 0, 0), np.uint8)), 0.9 * level / 255


def version_by_sdk(client, number):
    file, score = red(number)
    (found,) = client.detect(file)
    assert found.scores[0] == pytest.approx(score, abs=1e-4)
    return ANSWERS[found.classes[0], found.labels[0], found.geometry.canvas_width]


def version_by_stock(client, number):
    file, score = red(number)
    reply = stock_infer(client, "letterbox", image=file).as_numpy
    assert reply("scores")[0, 0] == pytest.approx(score, abs=1e-4)
    return ANSWERS[reply("classes")[0, 0], reply("labels")[0, 0].decode(), reply("geometry")[0, 7]]


def test_no_request_is_lost_or_mixed_across_a_deploy_a_failed_one_and_a_rollback(
    here, record_property
):
    add_version(here, 1)
    numbers, seen, stop = itertools.count(), [], threading.Event()

    def traffic(ask, client):
        while not stop.wait(0.01):
            seen.append(ask(client, next(numbers)))

    def settled_version():
        start = len(seen)
        eventually(lambda: len(seen) > start + 520 or any(each.done() for each in callers))
        for caller in callers:
            assert not caller.done(), caller.result()
        # The SDK may stay with the version before for a second, which is under 300 replies.
        (version,) = set(seen[start + 400 :])
        return version

    with (
        LocalServer(here / "models", model_control=True) as server,
        Client(server.url) as sdk,
        Client(f"http://127.0.0.1:{server.ports.http}") as over_http,
        ThreadPoolExecutor(3) as pool,
    ):
        stock, deploy = tritonclient.grpc.InferenceServerClient(server.url), ["deploy", "models"]
        deploy += ["--url", server.url]
        ways = [(version_by_sdk, sdk), (version_by_sdk, over_http), (version_by_stock, stock)]
        callers = [pool.submit(traffic, *way) for way in ways]
        try:
            pinned = Client(server.url, version=1)
            add_version(here, 2)
            assert settled_version() == 1
            assert "Version 2 of 'letterbox' is live" in cli(*deploy).stdout
            assert (settled_version(), sdk.version, version_by_sdk(pinned, 0)) == (2, 2, 1)

            add_version(here, 3)
            path = here / "models/letterbox_v3_preprocess/1/runtime/pixels/canvas.py"
            path.write_text(path.read_text().replace("list(range(settings.channels))", "[2, 1, 0]"))
            assert "version 2 is still live" in refusal(*deploy, status=1)
            assert settled_version() == 2 and not stock.is_model_ready("letterbox_v3_model")

            cli(*deploy, "--rollback")
            assert (settled_version(), sdk.version) == (1, 1)
            assert version_by_sdk(Client(server.url, version=2), 0) == 2
        finally:
            stop.set()
        for caller in callers:
            caller.result()
        server.check_health()
        rows = cli_json("status", "--url", server.url)["pipelines"]
        assert [(row["version"], row["live"]) for row in rows] == [(1, True), (2, False)]
        assert all(step["compute_ms"] > 0 for row in rows for step in row["steps"])
        assert "ms running" in cli("status", "--url", server.url).stdout
    record_property("replies by version", dict(Counter(seen)))
    assert len(seen) > 2000


def test_two_servers_move_together_old_versions_go_and_a_restart_serves_the_live_one(here):
    generate("models", "letterbox", "--size=32", *SMALL)

    def width(url, **options):
        with Client(url, **options) as client:
            return client.preprocess(red(0)[0])[0].pixels.shape[-1]

    with (
        LocalServer(here / "models", model_control=True) as first,
        LocalServer(here / "models", model_control=True) as second,
    ):
        both = f"{first.url},http://127.0.0.1:{second.ports.http}"
        for size in (40, 48):
            generate("models", "letterbox", "--size", size, "--new-version", *SMALL)
            told = cli("deploy", "models", "--url", both, "--keep=2").stdout
            assert width(first.url) == width(second.url) == size
        assert "Pruned version 1" in told and not (here / "models/letterbox_preprocess").exists()
        with closing(Connection(second.url)) as connection:
            assert "letterbox_preprocess" not in connection.ready_models()
        with pytest.raises(ServerError, match="letterbox_v1"):
            width(first.url, version=1)
        cli("verify", "models", "--url", first.url)

    generate("models", "letterbox", "--size=56", "--new-version", *SMALL)
    before = snapshot("models")
    with LocalServer(here / "models") as server:
        assert (width(server.url), width(server.url, version=2)) == (48, 40)
        assert "--model-control" in refusal("deploy", "models", "--url", server.url, status=3)
    assert snapshot("models") == before


def test_the_released_repository_takes_a_new_version(here):
    stored = shutil.copytree(ROOT / "tests/stored/format1_detector/repository", "models")
    cli("regenerate", stored)
    told = generate(stored, "stored", "--size=32", "--new-version", *SMALL).stderr
    assert "encoded to pixels" in told and "encoded to boxes" in told
    with LocalServer(here / "models", model_control=True) as server:
        client = Client(server.url, "stored")
        assert len(client.detect(red(0)[0])[0]) == 1
        cli("deploy", "models", "--url", server.url)
        eventually(lambda: client.preprocess(red(0)[0]) and client.version == 2)
        with pytest.raises(PreprocGenError, match="no detector"):
            client.detect(red(0)[0])


def test_watch_reloads_and_outlasts_a_broken_change(here):
    generate("models", "letterbox", "--size=32", *SMALL)
    with serving("models", "--watch") as process, Client(process.url) as client:

        def width():
            return client.preprocess(red(0)[0])[0].pixels.shape[-1]

        assert width() == 32
        config = here / "models/letterbox/config.pbtxt"
        config.write_text("half a {")
        time.sleep(1.5)
        assert width() == 32
        generate("models", "letterbox", "--size=40", "--force", *SMALL)
        eventually(lambda: width() == 40)


def test_what_cannot_be_deployed_is_explained(here):
    generate("models", "letterbox", *SMALL)
    assert "--new-version" in refusal("deploy", "models")
    generate("models", "letterbox", "--new-version", *SMALL)
    assert "no earlier version" in refusal("deploy", "models", "--rollback")
    assert "It has 1, 2" in refusal("deploy", "models", "--version=7")
    assert "--new-version" in refusal("generate", "-o", "models")
