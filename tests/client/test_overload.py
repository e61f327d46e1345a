"""These tests cover load shedding on a real server, and how the SDK backs off."""

import base64
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import tritonclient.grpc
import urllib3
from tritonclient.utils import InferenceServerException

from preproc_gen.build.graph.contents import pipeline_configs
from preproc_gen.client import Client, ServerError
from preproc_gen.client.connection import Connection
from preproc_gen.client.pacing import CongestionWindow, Shed
from preproc_gen.protocol.transport import Unavailable
from preproc_gen.resolve.loading import spec_from
from preproc_gen.serving.server.local import LocalServer
from tests.support import networks
from tests.support.commands import generate
from tests.support.images import encoded
from tests.support.servers import stock_infer

IMAGE = encoded(np.full((8, 8, 3), 200, np.uint8))
RUN_LINE = "        step, outputs = self._step, {}"
LIMITS = ["--size=32", "--set=serving={max_queue: 4, queue_seconds: 0}"]


def slow_network(path):
    """Save a classifier that takes tens of milliseconds, in a step that does not run Python."""
    graph = """(float[N,3,32,32] x) => (float[N,3] logits) {
        means = ReduceMean <keepdims = 0> (x, axes)
        first = ReduceMean <keepdims = 0> (means)
        square = Expand(first, shape)
        product = MatMul(square, square)
        total = ReduceMin <keepdims = 0> (product)
        logits = Min(means, total) }"""
    weights = {"axes": np.array([2, 3]), "shape": np.array([900, 900])}
    return networks.save(path, graph, {"names": dict(enumerate("rgb"))}, weights)


def insert_code(folder, module, before, code):
    """Insert a line of code into a step's copy of the runtime."""
    (path,) = folder.rglob(module)
    assert before in path.read_text()
    indent = before[: -len(before.lstrip())]
    path.write_text(path.read_text().replace(before, f"{indent}{code}\n{before}", 1))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overload") / "models"
    network = ["--model", slow_network(folder.with_name("m.onnx")), "--preset=ultralytics"]
    generate(folder, "decoded", *LIMITS, *network, "--engine=python", "--decoder=classifier")
    # Two guards admit for this pipeline, and no Python step of its own comes last.
    generate(folder, "undecoded", *LIMITS, *network, "--decoder=none", "--set=serving.instances=2")
    generate(folder, "first", *LIMITS, "--engine=python", "--base64")
    detector = ["--model", networks.colour_detector(folder.with_name("d.onnx")), "--tile=32"]
    generate(folder, "tiled", *LIMITS, *detector, "--engine=python")
    insert_code(folder / "tiled_stages", "admission.py", RUN_LINE, "__import__('time').sleep(0.02)")
    code = "__import__('time').sleep(0.05); int('x' if inputs['image'].size == 1 else 0)"
    insert_code(folder / "first_preprocess", "admission.py", RUN_LINE, code)
    with LocalServer(folder) as running:
        memory_files = shared_memory_files(running)
        yield running
    assert memory_files and not any(path.exists() for path in memory_files)


def shared_memory_files(server):
    (triton,) = psutil.Process(server.process.pid).children()
    return list(Path("/dev/shm").glob(f"preproc_gen_{triton.pid}_*"))


def status_of(server, name, image=IMAGE, outputs=()):
    try:
        stock_infer(tritonclient.grpc.InferenceServerClient(server.url), name, outputs, image=image)
    except InferenceServerException as error:
        return error.status().removeprefix("StatusCode.")
    return "OK"


def request_count(server, name, outcome):
    """Return how many of a pipeline's requests had this outcome, by the server's metrics."""
    text = urllib3.request("GET", f"http://127.0.0.1:{server.ports.metrics}/metrics").data.decode()
    series = rf'preproc_gen_requests_total{{model="{name}_\w+",outcome="{outcome}".*}} (\d+)'
    return sum(map(int, re.findall(series, text)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["decoded", "undecoded", "first", "tiled"])
def test_a_flood_is_shed_and_counted_and_then_the_pipeline_serves_again(server, name):
    def send(_):
        return [status_of(server, name) for _ in range(3)]

    before = request_count(server, name, "shed")
    with ThreadPoolExecutor(24) as pool:
        statuses = Counter(status for row in pool.map(send, range(24)) for status in row)
    assert statuses.keys() == {"OK", "UNAVAILABLE"}
    assert request_count(server, name, "shed") - before == statuses["UNAVAILABLE"]
    assert [status_of(server, name) for _ in range(8)] == ["OK"] * 8


@pytest.mark.slow
def test_requests_that_skip_the_last_step_or_fail_do_not_fill_the_queue(server):
    for name, options, status in [
        ("undecoded", {"outputs": ["geometry"]}, "OK"),
        ("undecoded", {"image": b"text"}, "INVALID_ARGUMENT"),
        ("decoded_preprocess", {}, "OK"),
        ("decoded", {"image": b"text"}, "INVALID_ARGUMENT"),
    ]:
        assert {status_of(server, name, **options) for _ in range(12)} == {status}
        assert status_of(server, name) == "OK"


@pytest.mark.slow
def test_a_bug_in_a_step_counts_as_failed_and_only_a_bad_request_as_refused(server):
    # The inserted code raises a ValueError for a file of one byte.
    assert status_of(server, "first", b"1") == "INTERNAL"
    assert (
        request_count(server, "first", "failed"),
        request_count(server, "first", "refused"),
    ) == (1, 0)
    assert status_of(server, "first", b"text") == "INVALID_ARGUMENT"
    assert (
        request_count(server, "first", "failed"),
        request_count(server, "first", "refused"),
    ) == (1, 1)


@pytest.mark.slow
def test_a_request_that_waited_past_its_own_timeout_is_not_run(server):
    image = tritonclient.grpc.InferInput("image", [1, 1], "BYTES")
    image.set_data_from_numpy(np.array([[base64.b64encode(IMAGE)]], object))
    stock = tritonclient.grpc.InferenceServerClient(server.url)
    with pytest.raises(InferenceServerException, match="overloaded: the request waited"):
        stock.infer("first_base64", [image], timeout=1)
    assert stock.infer("first_base64", [image]).as_numpy("pixels").shape == (1, 3, 32, 32)


@pytest.mark.slow
def test_the_sdk_loses_no_image_and_names_only_pipelines(server):
    with Client(server.url, "decoded") as client, ThreadPoolExecutor(24) as pool:
        assert len(list(pool.map(client.classify, [IMAGE] * 24))) == 24
    with pytest.raises(ServerError, match=r"Use one of: decoded, first, tiled, undecoded\.$"):
        Client(server.url, "zzz")


@pytest.mark.parametrize("engine", ["dali", "python"])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_no_model_has_a_queue_policy(engine, device):
    spec = spec_from({"engine": engine, "serving": {"device": device, "base64": True}})
    for config in pipeline_configs(spec).values():
        assert not config.dynamic_batching.HasField("default_queue_policy")


class SmallServer:
    """Acts as the transport to a server that runs four requests at once, and sheds the rest."""

    protocol = "test"

    def __init__(self):
        self.places, self.shed = threading.Semaphore(4), 0

    def server(self, timeout):
        return "test", "1"

    def infer(self, model, inputs, *options):
        if not self.places.acquire(blocking=False):
            self.shed += 1
            raise Unavailable("overloaded: full")
        time.sleep(0.003)
        self.places.release()
        return inputs


def test_a_client_that_is_shed_holds_its_other_requests_back():
    transport = SmallServer()
    connection, restarts = Connection(lambda: transport), []

    def send(number):
        return connection.infer("a", {"n": number}, before_attempt=restarts.append)["n"]

    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(send, range(200))) == list(range(200))
    # With no window, nearly every first attempt would be shed.
    assert 0 < transport.shed < 100 and not any(restarts)


def test_a_request_that_gets_no_turn_gives_up_and_leaves_the_window_usable():
    window = CongestionWindow()
    with pytest.raises(Shed), window.slot(time.monotonic(), 1):
        raise Shed
    first, second = window.slot(time.monotonic(), 1), window.slot(time.monotonic(), 0.01)
    with first, pytest.raises(Shed, match="held back"), second:
        pytest.fail("a window of one let a second request in")
    assert window._in_flight == 0 and not window._waiters
