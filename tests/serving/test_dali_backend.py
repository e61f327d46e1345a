"""These tests check the rules of NVIDIA's DALI backend that the stand-in reproduces."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
from nvidia.dali import fn, pipeline_def, types
from tritonclient.utils import InferenceServerException

from preproc_gen.protocol.errors import ServerError
from preproc_gen.serving.server.local import LocalServer
from tests.support.handwritten import add_dali
from tests.support.servers import stock_infer

pytestmark = pytest.mark.slow

CONFIG = """
backend: "dali" max_batch_size: 4
input [{ name: "x" data_type: TYPE_UINT8 dims: [-1] allow_ragged_batch: true }]
output [{ name: "head" data_type: TYPE_UINT8 dims: [-1] },
        { name: "twice" data_type: TYPE_INT32 dims: [-1] }]
"""
SCRIPT = """
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.triton import autoserialize

@autoserialize
@pipeline_def(batch_size=4, num_threads=1, device_id=0)
def pipe():
    x = fn.external_source(name="x")
    return x[:1], x * 3
"""
INVALID_CONFIGS = {
    "optional": (CONFIG.replace("allow_ragged_batch", "optional"), "aborts"),
    "bytes": (CONFIG.replace("TYPE_UINT8", "TYPE_STRING", 1), "BYTES"),
    "scalar": (CONFIG.replace("[-1] allow_ragged_batch: true", "[1] reshape {}"), "scalar"),
    "name": (CONFIG.replace('"x"', '"y"'), "inputs"),
    "type": (CONFIG.replace("TYPE_INT32", "TYPE_FP32"), "int32 in the pipeline"),
    "rank": (CONFIG.replace("[-1] allow", "[-1, 3] allow"), "2 dimensions"),
}


@pipeline_def(
    batch_size=4,
    num_threads=1,
    device_id=None,
    output_dtype=[types.UINT8, types.INT32],
    output_ndim=1,
)
def pipeline():
    """Return the input cut to the length in its first value, and the input doubled.

    The graph also reads the second value, so that an input of one value makes it fail.
    """
    x = fn.external_source(name="x", dtype=types.UINT8, ndim=1)
    return x[: x[0] + 0 * x[1]], x * 2


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    repository = tmp_path_factory.mktemp("backend")
    add_dali(repository, "plain", pipeline(), CONFIG)
    add_dali(repository, "completed", pipeline(), 'backend: "dali"')
    waiting = "dynamic_batching { max_queue_delay_microseconds: 2000000 preferred_batch_size: 2 }"
    add_dali(repository, "merging", pipeline(), CONFIG + waiting)
    add_dali(repository, "script", pipeline(), CONFIG)
    (repository / "script" / "1" / "model.dali").unlink()
    (repository / "script" / "1" / "dali.py").write_text(SCRIPT)
    with LocalServer(repository, no_driver=True) as server:
        yield tritonclient.grpc.InferenceServerClient(server.url)


def test_outputs_bind_by_position(client):
    reply = stock_infer(client, "plain", x=b"\2\7\5")
    assert reply.as_numpy("head").tolist() == [[2, 7]]
    assert reply.as_numpy("twice").tolist() == [[4, 14, 10]]


def test_a_script_is_served(client):
    assert stock_infer(client, "script", x=b"\2\7").as_numpy("twice").tolist() == [[6, 21]]


def test_a_config_is_completed_from_the_graph(client):
    config = client.get_model_config("completed").config
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (4, True)
    assert [list(tensor.dims) for tensor in (*config.input, *config.output)] == [[-1]] * 3
    assert client.get_model_config("plain").config.HasField("dynamic_batching")


def test_a_request_for_fewer_outputs_fails(client):
    with pytest.raises(InferenceServerException, match="every output"):
        stock_infer(client, "plain", ["head"], x=b"\2\7")


def test_mixed_shapes_in_one_request_fail_instead_of_corrupting(client):
    with pytest.raises(InferenceServerException, match="silently corrupts"):
        stock_infer(client, "plain", x=np.array([[1, 9], [2, 9]], np.uint8))


def test_the_pipeline_recovers_from_an_error(client):
    with pytest.raises(InferenceServerException, match="out of range") as failure:
        stock_infer(client, "plain", x=b"\1")
    assert failure.value.status() == "StatusCode.UNKNOWN"
    assert stock_infer(client, "plain", x=b"\1\1").as_numpy("head").tolist() == [[1]]


def test_without_a_driver_a_merged_batch_fails(client):
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(stock_infer, client, "merging", x=b"\1\1") for _ in range(2)]
    assert all("NVIDIA driver" in str(future.exception()) for future in futures)


def test_configs_that_nvidias_backend_rejects_or_crashes_on_do_not_load(tmp_path):
    for name, (config, _) in INVALID_CONFIGS.items():
        add_dali(tmp_path, name, pipeline(), config)
    with pytest.raises(ServerError) as failure, LocalServer(tmp_path):
        pass
    lines = str(failure.value).splitlines()
    for name, (_, cause) in INVALID_CONFIGS.items():
        assert any(f"'{name}'" in line and cause in line for line in lines), (name, lines)
