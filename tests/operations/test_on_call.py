"""These tests cause overload, failures and pauses, and check what an operator sees of them."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tritonclient.grpc
import urllib3
import yaml
from tritonclient.utils import InferenceServerException

from model_repo_templates import triton_watchdog
from preproc_gen.cli import status as status_command
from preproc_gen.client import Client
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.preflight import Ports, find_free_ports
from tests.support import networks
from tests.support.commands import cli, cli_json, eventually, generate
from tests.support.images import encoded, photo
from tests.support.servers import is_alive, serving, stock_infer, worker_of

pytestmark = pytest.mark.slow

SMALL = ["--engine=python", "--size=32"]


def grey_image(level):
    return encoded(np.full((8, 8, 3), level, np.uint8))


def level_returned(client, level):
    """Send a grey image, and return the grey level of the tensor that comes back."""
    return round(255 * float(client.preprocess(grey_image(level))[0].pixels.mean()))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Write a pipeline that works, one that is slow, and one whose network gives NaN."""
    folder = tmp_path_factory.mktemp("on_call") / "models"
    generate(folder, "letterbox", *SMALL, "--base64", "--kubernetes", "--set=limits.megabytes=20")
    generate(folder, "slow", *SMALL, "--set=serving={max_queue: 4, queue_seconds: 0.3}")
    (code,) = (folder / "slow_preprocess").rglob("admission.py")
    # The slow pipeline gets a pause in its own copy of the runtime, before each request runs.
    run_call = "step, outputs = self._step, {}"
    assert run_call in code.read_text()
    pause = "__import__('time').sleep(0.1); "
    code.write_text(code.read_text().replace(run_call, pause + run_call, 1))
    model = networks.constant(folder.with_name("m.onnx"), {"logits": np.float32([[np.nan, 1]])})
    flags = ["--engine=python", "--preset=ultralytics", "--model", model, "--decoder=classifier"]
    generate(folder, "faulty", *flags)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with LocalServer(repository) as running:
        yield running


def status_of(server, name):
    url = server.url.replace("127.0.0.1", "localhost")
    return cli_json("status", "--url", url, "--name", name)["pipelines"][0]


def counts_of(server, name):
    traffic = status_of(server, name)["traffic"]
    return [traffic[key] for key in ("answered", "refused", "shed", "failed")]


def send_bad_traffic(server):
    """Send eleven bad uploads, two requests that fail, one good one, and a flood.

    Returns how many of the flood's requests ended with each status.
    """
    with tritonclient.grpc.InferenceServerClient(server.url) as stock:
        for model, image in [("letterbox", b"my secret")] * 11 + [("faulty", grey_image(1))] * 2:
            with pytest.raises(InferenceServerException):
                stock_infer(stock, model, image=image)
        stock_infer(stock, "letterbox", image=grey_image(1))

        def send_to_slow_pipeline(_):
            try:
                stock_infer(stock, "slow", image=grey_image(1))
            except InferenceServerException as error:
                return error.status()
            return "OK"

        with ThreadPoolExecutor(40) as pool:
            return Counter(pool.map(send_to_slow_pipeline, range(40)))


def test_refusals_shedding_and_failures_are_counted_once_and_logged_sparingly(server):
    flood = send_bad_traffic(server)
    assert flood.keys() == {"OK", "StatusCode.UNAVAILABLE"}
    expected = {
        "letterbox": [1, 11, 0, 0],
        "faulty": [0, 0, 0, 2],
        "slow": [flood["OK"], 0, flood["StatusCode.UNAVAILABLE"], 0],
    }
    eventually(lambda: {name: counts_of(server, name) for name in expected} == expected)
    traffic = status_of(server, "slow")["traffic"]
    assert traffic["p99_ms"] >= traffic["p50_ms"] >= 100
    assert "refused  shed  failed  p50 ms" in cli("status", "--url", server.url).stdout
    server.check_health()
    notices = server.notices()
    assert sum("refused a request: image refused: it is text" in line for line in notices) == 1
    assert len(notices) < 6 and "shed" in str(notices) and "secret" not in str(notices)


def test_status_with_watch_prints_requests_per_second(server, monkeypatch):
    waits = []

    def send_one_request_and_then_stop(seconds):
        if waits:
            raise KeyboardInterrupt
        waits.append(seconds)
        with Client(server.url, "letterbox") as client:
            level_returned(client, 1)

    monkeypatch.setattr(status_command.time, "sleep", send_one_request_and_then_stop)
    (rates,) = cli_json("status", "--url", server.url, "--name=letterbox", "--watch")["rates"]
    assert rates["answered/s"] > 0 and rates["shed/s"] == 0


def test_a_pipeline_whose_network_is_unloaded_is_not_ready_and_its_requests_fail(here):
    networks.colour_classifier(here / "kind.onnx")
    (here / "kind.yaml").write_text("name: kind\npreset: ultralytics\nmodel: {path: kind.onnx}")
    detector = ["--model", networks.colour_detector(here / "d.onnx"), "--decoder=yolov8"]
    generate("models", "staged", *SMALL, *detector, "--then=kind.yaml")
    with (
        LocalServer(here / "models", model_control=True) as server,
        tritonclient.grpc.InferenceServerClient(server.url) as stock,
    ):
        probe = [f"http://127.0.0.1:{server.ports.http}/v2/models/staged/ready"]
        assert status_of(server, "staged")["ready"] and triton_watchdog.probe(probe) == 0
        stock.unload_model("staged_kind_model")
        for _ in range(3):
            with pytest.raises(InferenceServerException, match="staged_kind_model"):
                stock_infer(stock, "staged", image=grey_image(255))
        eventually(lambda: counts_of(server, "staged") == [0, 0, 0, 3])
        assert not status_of(server, "staged")["ready"] and triton_watchdog.probe(probe) == 1
        text = cli("status", "--url", server.url).stdout
        assert "NOT READY" in text and "'staged_kind_model'" in text

        # Without a step that it lists, Triton unloads the ensemble itself.
        stock.unload_model("staged_stages")
        row = status_of(server, "staged")
        assert not row["ready"] and "'staged_stages'" in row["notes"][0]


@pytest.mark.parametrize(("megabytes", "status"), [(19, 200), (60, 400)])
def test_a_large_body_that_curl_calls_a_form_is_processed_or_refused(server, megabytes, status):
    text = base64.b64encode(photo().ljust(megabytes * 1_000_000, b"\1")).decode()
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1, 1], "data": [text]}
    reply = urllib3.request(
        "POST",
        f"http://127.0.0.1:{server.ports.http}/v2/models/letterbox_base64/infer",
        body=json.dumps({"inputs": [tensor]}),
        headers={"Content-Type": "application/x-www-form-urlencoded"},
        timeout=120,
    )
    assert reply.status == status
    assert (b"geometry" if status == 200 else b"over the limit of 20 MB") in reply.data
    server.check_health()


def test_prometheus_accepts_the_rules_and_has_data_for_every_panel(server, repository, tmp_path):
    if not shutil.which("promtool") and not os.environ.get("CI"):
        pytest.skip("needs Prometheus and promtool, which Debian has")
    rules = repository / "prometheus-rules.yaml"
    subprocess.run(["promtool", "check", "rules", rules], check=True)
    target = {
        "job_name": "triton",
        "static_configs": [{"targets": [f"127.0.0.1:{server.ports.metrics}"]}],
    }
    every_second = dict.fromkeys(["scrape_interval", "evaluation_interval"], "1s")
    config = {"global": every_second, "scrape_configs": [target], "rule_files": [str(rules)]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{find_free_ports(Ports()).http}"
    flags = [
        "--config.file=config.yaml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]

    def query_prometheus(query):
        try:
            reply = urllib3.request(
                "POST", f"http://{address}/api/v1/query", fields={"query": query}
            )
        except urllib3.exceptions.HTTPError:
            return []
        return reply.json()["data"]["result"] if reply.status == 200 else []

    panels = json.loads((repository / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    (group,) = yaml.safe_load(rules.read_text())["groups"]
    expressions = {rule["alert"]: rule["expr"] for rule in group["rules"]}

    def has_data(query):
        # No request is waiting once the flood is over, so 0 is the right value for that panel.
        lowest = -1 if "pending" in query else 0
        return any(float(series["value"][1]) > lowest for series in query_prometheus(query))

    def alerts():
        return {series["metric"]["alertname"] for series in query_prometheus("ALERTS")}

    with subprocess.Popen(["prometheus", *flags], cwd=tmp_path) as prometheus:
        try:
            eventually(lambda: query_prometheus("up == 1"))
            send_bad_traffic(server)
            eventually(lambda: all(map(has_data, queries)))
            eventually(
                lambda: alerts() >= {"RequestsAreFailing", "RequestsAreShed", "UploadsAreRefused"}
            )
            absent = expressions["PipelineIsAbsent"]
            assert not query_prometheus(absent)
            assert query_prometheus(re.sub("letterbox|slow|faulty", "other", absent))
            assert query_prometheus(expressions["AnswersAreSlow"].replace("> 2000", "> 50"))
        finally:
            prometheus.terminate()
    assert len(queries) == 9


def test_a_pause_is_waited_out_and_a_death_is_followed_by_a_restart(here):
    generate("models", "letterbox", *SMALL)
    with (
        serving("models", "--restart", stderr=subprocess.PIPE) as process,
        Client(process.url, "letterbox") as client,
    ):
        worker = worker_of(process.family, "letterbox_preprocess")
        stock = tritonclient.grpc.InferenceServerClient(process.url, "letterbox")
        worker.suspend()
        threading.Timer(3, worker.resume).start()
        assert stock_infer(stock, "letterbox", image=grey_image(255)).as_numpy("pixels").min() == 1
        assert [level_returned(client, level) for level in range(20)] == [*range(20)]
        assert is_alive(worker)
        for level in (7, 8):
            family = psutil.Process(process.pid).children(recursive=True)
            worker_of(family, "letterbox_preprocess").send_signal(signal.SIGUSR2)
            assert level_returned(client, level) == level
        process.terminate()
        log = process.stderr.read()
    assert "is paused" in log and "'letterbox_preprocess' died of signal 12" in log
    assert re.findall(r"Restarting in (\d+) s", log) == ["1", "2"] and "memory" not in log
