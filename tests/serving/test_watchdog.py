"""These tests run the watchdog around the local Triton, as a container would."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import tritonclient.grpc

from model_repo_templates import triton_watchdog as watchdog
from preproc_gen.build.repository.container import MODEL_CONTROL
from preproc_gen.serving.server.installation import Installation
from preproc_gen.serving.server.preflight import Ports, find_free_ports
from tests.support.commands import eventually
from tests.support.servers import is_alive, shared_memory_of

CONFIG = """
backend: "python"
input [{ name: "x" data_type: TYPE_UINT8 dims: [1] }]
output [{ name: "y" data_type: TYPE_UINT8 dims: [1] }]
"""
CODE = "class TritonPythonModel:\n    def execute(self, requests): ...\n"


def add_model(repository, name, config="", code=CODE):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(CONFIG + config)
    (repository / name / "1" / "model.py").write_text(code)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """Return a folder with the backends and the Python environment that Triton needs."""
    folder = tmp_path_factory.mktemp("triton")
    Installation.find().install_backends(folder)
    Installation.find().install_python(folder / "env")
    return folder


@pytest.fixture
def container(scratch, tmp_path):
    """Return a context manager that runs `triton_watchdog.py tritonserver` on `tmp_path`."""
    installation = Installation.find()

    @contextmanager
    def start(wait=True):
        ports = find_free_ports(Ports())
        command = [sys.executable, watchdog.__file__, installation.executable, *MODEL_CONTROL]
        command += [f"--model-repository={tmp_path}", f"--backend-directory={scratch}"]
        command += ["--allow-gpu-metrics=false", "--disable-auto-complete-config"]
        for name, port in ports._asdict().items():
            command += [f"--{name}-address=127.0.0.1", f"--{name}-port", str(port)]
        environment = installation.environment(scratch / "env")
        with subprocess.Popen(
            command, env=environment, stderr=subprocess.PIPE, text=True
        ) as process:
            process.http = f"127.0.0.1:{ports.http}"
            process.grpc = f"127.0.0.1:{ports.grpc}"
            try:
                if wait:
                    eventually(lambda: is_live(process))
                yield process
            finally:
                process.terminate()
                if process.returncode is None:
                    process.communicate(timeout=60)

    return start


def is_live(process):
    with suppress(OSError):
        return watchdog._request(process.http, "/v2/health/live") is not None


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def watched_worker(process, instance):
    """Wait until the watchdog has recorded the worker of an instance, and return that worker."""
    workers = []

    def is_recorded():
        with suppress(psutil.Error, OSError):
            workers[:] = [child for child in descendants(process) if instance in child.cmdline()]
            paths = [Path(file.path) for file in psutil.Process(process.pid).open_files()]
            listed = "".join(path.read_text() for path in paths if path.parent.name == "shm")
            return workers and workers[0].cmdline()[2] in listed

    eventually(is_recorded)
    return workers[0]


@pytest.mark.slow
def test_a_dead_worker_in_a_temporary_folder_ends_the_server_and_frees_its_regions(
    container, tmp_path
):
    """Triton copies an uploaded model into a temporary folder, as it does a model in a bucket."""
    add_model(tmp_path, "unloaded")
    with container() as process:
        client = tritonclient.grpc.InferenceServerClient(process.grpc)
        config = json.loads(watchdog._request(process.http, "/v2/models/unloaded/config"))
        config |= {"name": "copied_2", "instance_group": [{"count": 2, "kind": "KIND_CPU"}]}
        client.load_model(
            "copied_2", config=json.dumps(config), files={"file:1/model.py": CODE.encode()}
        )
        unloaded = watched_worker(process, "unloaded_0")
        client.unload_model("unloaded")
        eventually(lambda: not is_alive(unloaded))
        time.sleep(0.5)
        assert process.poll() is None

        worker = watched_worker(process, "copied_2_0_1")
        script = Path(worker.cmdline()[1])
        assert "copied_2" not in str(script)
        regions = shared_memory_of(descendants(process))
        worker.kill()
        assert "A worker of 'copied_2' died of signal 9" in process.communicate(timeout=60)[1]
    shutil.rmtree(script.parents[1])
    assert process.returncode == 1
    assert len(regions) == 2 and not any(region.exists() for region in regions)


@pytest.mark.slow
def test_a_worker_that_dies_during_a_long_start_is_noticed_afterwards(container, tmp_path):
    """The second model stands for a TensorRT build. The first has a group with its own name."""
    built = tmp_path / "built"
    group = 'instance_group [{ name: "workers" kind: KIND_CPU }]'
    initialize = "    def initialize(self, args):\n        import os, time\n        "
    add_model(tmp_path, "first", group)
    wait_for_build = f"while not os.path.exists('{built}'): time.sleep(0.05)\n"
    add_model(tmp_path, "building", code=CODE + initialize + wait_for_build)
    with container(wait=False) as process:
        try:
            for line in process.stderr:
                if "successfully loaded 'first'" in line:
                    break
            watched_worker(process, "workers_0").kill()
            time.sleep(0.5)
            assert process.poll() is None and not is_live(process)
        finally:
            built.touch()
        assert "A worker of 'first' died" in process.communicate(timeout=60)[1]


@pytest.mark.slow
def test_a_restart_frees_the_regions_of_a_killed_container_and_not_a_live_ones(container, tmp_path):
    add_model(tmp_path, "model")
    with container() as neighbour:
        watched_worker(neighbour, "model_0")
        (live_region,) = shared_memory_of(descendants(neighbour))
        with container() as killed:
            watched_worker(killed, "model_0")
            family = descendants(killed)
            (leaked_region,) = shared_memory_of(family)
            killed.kill()
            for process in family:
                process.kill()
            eventually(lambda: not any(map(is_alive, family)))
        assert leaked_region.exists()
        with container():
            assert live_region.exists() and not leaked_region.exists()
    assert neighbour.returncode == 0 and not live_region.exists()


@pytest.mark.parametrize(
    ("counted_as_shed", "ensemble_failures", "shed"),
    [(5, 11, 5), (0, 11, 5), (5, 13, 7), (5, 0, 5)],
)
def test_each_request_without_a_result_counts_once(counted_as_shed, ensemble_failures, shed):
    page = f"""
preproc_gen_requests_total{{model="a_guard",outcome="refused"}} 3
preproc_gen_requests_total{{model="a_guard",outcome="shed"}} {counted_as_shed}
preproc_gen_requests_total{{model="a_postprocess",outcome="failed"}} 1
nv_inference_request_failure{{model="a_postprocess",reason="BACKEND"}} 1
nv_inference_request_failure{{model="a_model",reason="BACKEND"}} 2
nv_inference_request_failure{{model="a",reason="OTHER"}} {2 * ensemble_failures}
"""
    counts = watchdog.unanswered(watchdog.samples_in(page))
    assert counts == {"refused": 3, "shed": shed, "failed": 3}


@pytest.mark.parametrize("arguments", [[], ["--ready"], ["--all-ready", "x"], ["--help"]])
def test_wrong_arguments_print_the_usage(arguments, capsys):
    assert watchdog.main(arguments) == 2
    assert "triton_watchdog.py --ready" in capsys.readouterr().err
