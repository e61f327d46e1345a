"""Overload, stalls, deaths and large forms, and what an operator sees of them."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tritonclient.grpc
import urllib3
import yaml
from tritonclient.utils import InferenceServerException

from preproc_gen.build.repository.container import ENTRYPOINT
from preproc_gen.client import Client, ServerError
from preproc_gen.serving.server.local import LocalServer
from preproc_gen.serving.server.preflight import Ports, claim
from tests.support import networks
from tests.support.commands import PROGRAM, cli, cli_json, eventually, generate
from tests.support.images import encoded, photo
from tests.support.servers import is_alive, serving, stock_infer, worker_of

pytestmark = pytest.mark.slow

SMALL = ["--engine=python", "--size=32"]


def flat(level):
    return encoded(np.full((8, 8, 3), level, np.uint8))


def level_of(client, level):
    return round(255 * float(client.preprocess(flat(level))[0].pixels.mean()))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("on_call") / "models"
    generate(folder, "letterbox", *SMALL, "--base64", "--kubernetes", "--set=limits.megabytes=20")
    queue = "--set=serving={max_queue: 4, queue_seconds: 0.3}"
    generate(folder, "slow", *SMALL, queue)
    (code,) = (folder / "slow_preprocess").rglob("triton_model.py")
    assert "        inputs = " in code.read_text()
    pause = "        __import__('time').sleep(0.1)\n        inputs = "
    code.write_text(code.read_text().replace("        inputs = ", pause))
    faulty = networks.constant(folder.with_name("m.onnx"), {"logits": np.float32([[np.nan, 1]])})
    generate(folder, "faulty", "--engine=python", "--model", faulty, "--decoder=classifier")
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with LocalServer(repository) as running:
        yield running


def flood(server, count=40):
    stock = tritonclient.grpc.InferenceServerClient(server.url)

    def status(_):
        try:
            return bool(stock_infer(stock, "slow", image=flat(1))) and "answered"
        except InferenceServerException as error:
            return error.status()

    with ThreadPoolExecutor(count) as pool:
        return Counter(pool.map(status, range(count)))


def traffic_of(server, name):
    return cli_json(
        "status", "--url", server.url.replace("127.0.0.1", "localhost"), "--name", name
    )["pipelines"][0]["traffic"]


def misbehave(server):
    """Eleven bad uploads, two faults of a model, and a flood. Returns how the flood went."""
    stock = tritonclient.grpc.InferenceServerClient(server.url)
    for model, file in [("letterbox", b"my secret")] * 11 + [("faulty", flat(1))] * 2:
        with pytest.raises(InferenceServerException):
            stock_infer(stock, model, image=file)
    stock_infer(stock, "letterbox", image=flat(1))
    return flood(server)


def test_refusals_shedding_and_failures_are_counted_once_and_logged_sparingly(server):
    flooded = misbehave(server)
    assert flooded.keys() == {"answered", "StatusCode.UNAVAILABLE"}
    wanted = {
        "letterbox": [1, 11, 0, 0],
        "faulty": [0, 0, 0, 2],
        "slow": [flooded["answered"], 0, flooded["StatusCode.UNAVAILABLE"], 0],
    }
    eventually(
        lambda: {name: [*traffic_of(server, name).values()][:4] for name in wanted} == wanted
    )
    seen = traffic_of(server, "slow")
    assert seen["p99_ms"] >= seen["p50_ms"] >= 100
    assert "refused  shed  failed  p50 ms" in cli("status", "--url", server.url).stdout
    notices = []
    eventually(
        lambda: server.check_health() or notices.extend(server.notices()) or "shed" in str(notices)
    )
    assert sum("refused a request: image refused: it is text" in each for each in notices) == 1
    assert len(notices) < 6 and "secret" not in str(notices)


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_the_sdk_backs_off_and_loses_no_image(server, scheme):
    url = f"http://127.0.0.1:{server.ports.http}" if scheme else server.url
    before = traffic_of(server, "slow")["shed"]
    with Client(url, "slow") as client, ThreadPoolExecutor(24) as pool:
        assert list(pool.map(lambda level: level_of(client, level), range(24))) == [*range(24)]
    assert traffic_of(server, "slow")["shed"] > before
    impatient = Client(url, "slow", timeout=0.5)
    with ThreadPoolExecutor(60) as pool:
        calls = [pool.submit(level_of, impatient, 1) for _ in range(60)]
    errors = [call.exception() for call in calls]
    assert any(isinstance(each, ServerError) and "overloaded" in str(each) for each in errors)


def test_watch_gives_rates(server):
    command = [PROGRAM, "status", "--url", server.url, "--name=letterbox", "--watch", "--json"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as watching,
        Client(server.url) as client,
    ):
        watching.stdout.readline()
        level_of(client, 1)
        looks = [json.loads(watching.stdout.readline())["rates"][0] for _ in range(2)]
        watching.terminate()
    assert max(look["answered/s"] for look in looks) > 0 == looks[0]["shed/s"]


@pytest.mark.parametrize(("megabytes", "status"), [(6, 200), (19, 200), (150, 400)])
def test_a_large_body_that_curl_calls_a_form_is_answered_or_refused(server, megabytes, status):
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


def test_prometheus_takes_the_rules_and_answers_every_query(server, repository, tmp_path):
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
    address = f"127.0.0.1:{claim(Ports()).http}"
    flags = [
        "--config.file=config.yaml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]

    def ask(query):
        try:
            reply = urllib3.request(
                "POST", f"http://{address}/api/v1/query", fields={"query": query}
            )
        except urllib3.exceptions.HTTPError:
            return []
        return reply.json()["data"]["result"] if reply.status == 200 else []

    panels = json.loads((repository / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    with subprocess.Popen(["prometheus", *flags], cwd=tmp_path) as prometheus:
        try:
            eventually(lambda: ask("up == 1"))
            misbehave(server)
            for query in queries:
                least = -1 if "pending" in query else 0
                eventually(lambda: any(float(each["value"][1]) > least for each in ask(query)))  # noqa: B023
            alerts = {"RequestsAreFailing", "RequestsAreShed", "UploadsAreRefused"}
            eventually(lambda: {each["metric"]["alertname"] for each in ask("ALERTS")} >= alerts)
            exprs = {
                each["alert"]: each["expr"]
                for each in yaml.safe_load(rules.read_text())["groups"][0]["rules"]
            }
            assert not ask(exprs["PipelineIsAbsent"]) and ask(
                exprs["PipelineIsAbsent"]
                .replace("letterbox|", "x")
                .replace("slow", "x")
                .replace("faulty", "x")
            )
            assert ask(exprs["AnswersAreSlow"].replace("> 2000", "> 50"))
        finally:
            prometheus.terminate()
    assert len(queries) == 9


def test_a_pause_is_waited_out_and_a_death_is_followed_by_a_restart(here):
    generate("models", "letterbox", *SMALL)
    with (
        serving("models", "--restart", stderr=subprocess.PIPE) as process,
        Client(process.url) as client,
    ):
        worker = worker_of(process.family, "letterbox_preprocess")
        stock = tritonclient.grpc.InferenceServerClient(process.url)
        worker.suspend()
        threading.Timer(3, worker.resume).start()
        assert stock_infer(stock, "letterbox", image=flat(255)).as_numpy("pixels").min() == 1
        assert [level_of(client, level) for level in range(20)] == [*range(20)] and is_alive(worker)
        for level in (7, 8):
            family = psutil.Process(process.pid).children(recursive=True)
            worker_of(family, "letterbox_preprocess").send_signal(signal.SIGUSR2)
            assert level_of(client, level) == level
        process.terminate()
        log = process.stderr.read()
    assert "is paused" in log and "'letterbox_preprocess' died of signal 12" in log
    assert re.findall(r"Restarting in (\d+) s", log) == ["1", "2"] and "memory" not in log


@pytest.mark.parametrize("file", ["docker-compose.yml", "kubernetes.yaml"])
def test_a_container_ends_when_a_worker_dies(file, here):
    """Its own entry point and options, around the local Triton."""
    generate("models", "letterbox", *SMALL, "--kubernetes", "--model-control")
    content = next(yaml.safe_load_all((here / "models" / file).read_text()))
    if file == "kubernetes.yaml":
        (container,) = content["spec"]["template"]["spec"]["containers"]
        entry, ready = container["command"], container["readinessProbe"]["httpGet"]["path"]
    else:
        service = content["services"]["triton"]
        entry, ready = (
            service["entrypoint"],
            service["healthcheck"]["test"][-1].partition("8000")[2],
        )
        assert service["restart"] == "unless-stopped"
    assert entry[:2] == [ENTRYPOINT, "python3"]
    watchdog = [word.replace("/models/triton", "models/triton") for word in entry[2:]]
    with LocalServer(here / "models", model_control=True) as template:
        (triton,) = psutil.Process(template.process.pid).children()
        ports = claim(Ports())
        command = [word for word in triton.cmdline() if "-port=" not in word]
        command += [f"--{name}-port={port}" for name, port in ports._asdict().items()]
        with subprocess.Popen(
            [sys.executable, *watchdog, *command], env=triton.environ(), stderr=-1
        ) as process:
            try:
                probe = ["curl", "--fail", "--silent", f"http://127.0.0.1:{ports.http}{ready}"]
                eventually(lambda: subprocess.run(probe).returncode == 0)
                time.sleep(0.5)
                worker_of(psutil.Process(process.pid).children(True), "letterbox_preprocess").kill()
                assert b"'letterbox_preprocess' died" in process.communicate(timeout=60)[1]
                assert process.returncode == 1
            finally:
                process.terminate()
