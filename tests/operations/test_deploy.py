"""These tests run `deploy` on real servers, and check what clients see meanwhile."""

import itertools
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
from PIL import Image

from preproc_gen.client import Client, PreprocGenError, ServerError
from preproc_gen.serving.server.local import LocalServer
from tests.support import ROOT, networks
from tests.support.commands import cli, cli_json, eventually, generate, refusal, snapshot
from tests.support.images import encoded
from tests.support.servers import serving, stock_infer

SMALL = ["--engine=python", "--set=limits.megapixels=0.01"]
LABELS = "--set=model.labels=[red, green, blue]"
# For a red image, the best class, its name and the canvas's width tell the versions apart.
VERSION_BY_RESULT = {(0, "red", 32): 1, (2, "rouge", 48): 2}


def add_detector(*flags, **weights):
    """Add a version of the pipeline "letterbox", with a detector of these weights."""
    model = networks.colour_detector(Path("detector.onnx"), **weights)
    flags = ["--model", model, "--decoder=yolov8", "--new-version", *SMALL, *flags]
    return generate("models", "letterbox", *flags)


def add_french_detector():
    """Add a version with another input size, channel order and labels."""
    add_detector("--color=bgr", "--set=model.labels=[bleu, vert, rouge]", side=48)


def red_image(number):
    """Return an image and its score. Both depend on the number, which shows up swapped replies."""
    level = 128 + number % 128
    return encoded(np.full((20, 20, 3), (level, 0, 0), np.uint8)), 0.9 * level / 255


def version_by_sdk(client, number=0):
    """Send an image through the SDK, and return the version that its result came from."""
    image, score = red_image(number)
    (result,) = client.detect(image)
    assert result.scores[0] == pytest.approx(score, abs=1e-4)
    return VERSION_BY_RESULT[result.classes[0], result.labels[0], result.geometry.canvas_width]


def version_by_stock_client(client, number=0):
    """Send an image with plain tritonclient, and return the version that its result came from."""
    image, score = red_image(number)
    assert client.is_model_ready("letterbox") and client.is_server_ready()
    output = stock_infer(client, "letterbox", image=image).as_numpy
    assert output("scores")[0, 0] == pytest.approx(score, abs=1e-4)
    label = output("labels")[0, 0].decode()
    return VERSION_BY_RESULT[output("classes")[0, 0], label, output("geometry")[0, 7]]


def canvas_width(client):
    return client.preprocess(red_image(0)[0])[0].pixels.shape[-1]


@contextmanager
def constant_traffic(callers):
    """Keep calling each function. Yield a function that waits until they all see one version."""
    numbers, latest, stop = itertools.count(), {}, threading.Event()

    def keep_calling(index, call):
        while not stop.wait(0.04):
            latest[index] = call(next(numbers))

    with ThreadPoolExecutor(len(callers)) as pool:
        threads = [pool.submit(keep_calling, *caller) for caller in enumerate(callers)]

        def wait_for_version(version):
            def has_settled():
                for thread in threads:
                    assert not thread.done(), thread.result()
                return list(latest.values()) == [version] * len(callers)

            latest.clear()
            eventually(has_settled, seconds=20)

        try:
            yield wait_for_version
        finally:
            stop.set()
        for thread in threads:
            thread.result()


@pytest.mark.slow
def test_no_request_is_lost_or_mixed_by_a_failed_first_deploy_a_deploy_or_a_rollback(here):
    add_detector(LABELS)
    with (
        LocalServer(here / "models", model_control=True) as server,
        Client(server.url, "letterbox", timeout=15) as over_grpc,
        Client(f"http://127.0.0.1:{server.ports.http}", "letterbox", timeout=15) as over_http,
        Client(server.url, "letterbox", version=1) as pinned,
        tritonclient.grpc.InferenceServerClient(server.url) as stock,
        constant_traffic(
            [
                lambda number: version_by_sdk(over_grpc, number),
                lambda number: version_by_sdk(over_http, number),
                lambda number: version_by_stock_client(stock, number),
            ]
        ) as wait_for_version,
    ):
        deploy = ["deploy", "models", "--url", server.url, "--accept-changes"]
        add_french_detector()
        code = here / "models/letterbox_v2_preprocess/1/model.py"
        working_code = code.read_text()
        code.write_text("import absent")
        assert "did not load" in refusal(*deploy, status=3)
        wait_for_version(1)
        assert stock.is_model_ready("letterbox", "1")

        # This version loads, but swaps the channels once more, so `verify` refuses it.
        code.write_text(working_code)
        config = here / "models/letterbox_v2_preprocess/config.pbtxt"
        working_config = config.read_text()
        config.write_text(working_config.replace("bgr", "rgb"))
        assert "version 1 is still live" in refusal(*deploy, status=1)
        wait_for_version(1)
        assert not stock.is_model_ready("letterbox_v2_model")

        config.write_text(working_config)
        assert "Version 2 of 'letterbox' is live" in cli(*deploy).stdout
        wait_for_version(2)
        assert (over_grpc.version, version_by_sdk(pinned)) == (2, 1)

        cli("deploy", "models", "--url", server.url, "--rollback")
        wait_for_version(1)
        with Client(server.url, "letterbox", version=2) as second:
            assert version_by_sdk(second) == 2
        server.check_health()
        rows = cli_json("status", "--url", server.url)["pipelines"]
        assert [(row["version"], row["live"]) for row in rows] == [(1, True), (2, False)]
        assert all(step["compute_ms"] > 0 for row in rows for step in row["steps"])
        assert "ms running" in cli("status", "--url", server.url).stdout


def test_the_gate_refuses_lost_features_and_an_untested_network_before_it_connects(here):
    add_detector(LABELS, "--base64", "--mask")
    add_detector()
    message = refusal("deploy", "models", status=1)
    for lost in ("'letterbox_base64' is removed", "outputs are removed", "labels are removed"):
        assert lost in message
    assert "another network" not in message and "--accept-changes" in message
    add_detector(LABELS, "--base64", "--mask", gain=0.9)
    assert "Add --images" in refusal("deploy", "models", status=1)
    assert "no such file" in refusal("deploy", "models", "--images=absent.jpg")


@pytest.mark.slow
def test_the_gate_compares_on_the_server_and_never_delays_a_rollback(here):
    for folder in ("images", "labels"):
        (here / "set" / folder).mkdir(parents=True)
    Image.new("RGB", (32, 32), "red").save("set/images/red.png")
    (here / "set/labels/red.txt").write_text("0 0.25 0.5 0.5 1")
    (here / "set/data.yaml").write_text("val: images\nnames: [red, green, blue]")
    add_detector(LABELS)
    with (
        LocalServer(here / "models", model_control=True) as server,
        Client(server.url, "letterbox", timeout=15) as client,
        tritonclient.grpc.InferenceServerClient(server.url) as stock,
    ):
        deploy = ["deploy", "models", "--url", server.url]
        # This network always reports green and blue, and never red.
        add_detector(LABELS, bias=(0, 0.5, 0.5), gain=0.1)

        # Reloading the steps by hand makes Triton renumber the pipeline, and the client copes.
        stock.load_model("letterbox_v1")
        eventually(lambda: not stock.is_model_ready("letterbox", "1"))
        assert version_by_sdk(client) == 1

        assert "their boxes: 0 of" in refusal(*deploy, "--images=set/images", status=1)
        assert not stock.is_model_ready("letterbox_v2")
        scored = [*deploy, "--annotations=set/data.yaml", "--accept-changes"]
        assert "drops from 1.0000 to 0.0000" in refusal(*scored, status=1)
        assert version_by_sdk(client) == client.version == 1

        add_detector(LABELS, gain=0.99)
        assert "lowest agreement is 100.0%" in cli(*deploy, "--images=set/images").stdout
        by_url = cli_json("compare", server.url, "--baseline-version=1", "--images=set/images")
        assert by_url["candidate"]["version"] == 3 and "serve" in by_url["candidate"]["ran_on"]

        # A rollback must work even when the live version is broken beyond loading.
        stock.unload_model("letterbox_v3_model")
        (here / "models/letterbox_v3_model/config.pbtxt").unlink()
        assert not stock.is_model_ready("letterbox")
        result = cli(*deploy, "--rollback", "--images=set/images")
        assert "--images has no effect with --rollback" in result.stderr
        assert version_by_stock_client(stock) == 1


@pytest.mark.slow
def test_two_servers_switch_together_and_a_restart_after_pruning_serves_the_live_version(here):
    def add_version(size):
        generate("models", "letterbox", "--size", size, "--new-version", *SMALL)

    def width_at(server, **options):
        with Client(server.url, "letterbox", **options) as client:
            return canvas_width(client)

    add_version(32)
    with (
        LocalServer(here / "models", model_control=True) as first,
        LocalServer(here / "models", model_control=True) as second,
        tritonclient.grpc.InferenceServerClient(second.url) as stock,
    ):
        both = f"{first.url},http://127.0.0.1:{second.ports.http}"
        for size in (40, 48):
            add_version(size)
            output = cli("deploy", "models", "--url", both, "--keep=2").stdout
            assert width_at(first) == width_at(second) == size
        assert "Pruned version 1" in output and not (here / "models/letterbox_preprocess").exists()
        assert not stock.is_model_ready("letterbox_preprocess")
        with pytest.raises(ServerError, match="letterbox_v1"):
            width_at(first, version=1)
        cli("verify", "models", "--url", first.url)

    add_version(56)
    before = snapshot("models")
    with LocalServer(here / "models") as server:
        assert (width_at(server), width_at(server, version=2)) == (48, 40)
        assert "--model-control" in refusal("deploy", "models", "--url", server.url, status=3)
    assert snapshot("models") == before

    # Under model control, a server starts despite a broken version, unless that one is live.
    cli("remove", "models", "--name=letterbox", "--version=2")
    (here / "models/letterbox_v4_preprocess/1/model.py").write_text("import absent")
    with LocalServer(here / "models", model_control=True) as server:
        assert width_at(server) == 48
    (here / "models/letterbox_v3_preprocess/1/model.py").write_text("import absent")
    with (
        pytest.raises(ServerError, match="could not load 'letterbox'"),
        LocalServer(here / "models", model_control=True),
    ):
        pass


@pytest.mark.slow
def test_a_pipeline_from_release_0_1_blocks_no_other_and_deploys_once_regenerated(here):
    repository = shutil.copytree(ROOT / "tests/stored/format1_detector/repository", here / "models")
    generate("models", "new", "--size=32", *SMALL)
    assert "regenerate" in refusal("deploy", "models", "--name=stored")
    findings = cli_json("doctor", "models", status=1)["findings"]
    (finding,) = [finding for finding in findings if finding["check"] == "release"]
    assert "'stored'" in finding["message"] and "regenerate" in finding["fix"]

    with LocalServer(repository, model_control=True) as server:
        generate("models", "new", "--size=40", "--new-version", *SMALL)
        cli("deploy", "models", "--name=new", "--url", server.url)
        for place in ([], ["--url", server.url]):
            *new_rows, old_row = cli_json("status", "models", *place)["pipelines"]
            assert [row["live"] for row in new_rows] == [False, True]
            assert old_row["name"] == "stored" and "regenerate" in old_row["notes"][0]

        # The server is not restarted, so it still runs the old files when the deploy begins.
        cli("regenerate", "models", "--name=stored")
        generate("models", "stored", "--size=32", "--new-version", *SMALL)
        deploy = ["deploy", "models", "--name=stored", "--url", server.url]
        assert "outputs are removed" in refusal(*deploy, status=1)
        cli(*deploy, "--accept-changes")
        with Client(server.url, "stored") as client:
            assert (client.version, canvas_width(client)) == (2, 32)
            with pytest.raises(PreprocGenError, match="no detector"):
                client.detect(red_image(0)[0])


@pytest.mark.slow
def test_serve_with_watch_survives_a_broken_change_and_reloads_a_good_one(here):
    generate("models", "letterbox", "--size=32", *SMALL)
    with serving("models", "--watch") as process, Client(process.url, "letterbox") as client:
        assert canvas_width(client) == 32
        (here / "models/letterbox/config.pbtxt").write_text("half a {")
        time.sleep(1.5)
        assert canvas_width(client) == 32
        generate("models", "letterbox", "--size=40", "--force", *SMALL)
        eventually(lambda: canvas_width(client) == 40)


def test_a_version_that_cannot_be_deployed_is_refused_with_advice(here):
    generate("models", "letterbox", *SMALL)
    assert "--new-version" in refusal("deploy", "models")
    generate("models", "letterbox", "--new-version", *SMALL)
    assert "no earlier version" in refusal("deploy", "models", "--rollback")
    assert "It has 1, 2" in refusal("deploy", "models", "--version=7")
    assert "--new-version" in refusal("generate", "-o", "models")
