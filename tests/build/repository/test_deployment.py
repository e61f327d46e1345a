"""These tests check the Compose files, as the real docker-compose reads them, and the container."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from preproc_gen.build.repository.container import (
    LARGEST_POOL_BYTES,
    MEBIBYTE,
    TENSORRT_BUILD_SECONDS,
    Container,
)
from preproc_gen.build.repository.deployment import plan_files
from preproc_gen.build.repository.manifest import find_manifest
from preproc_gen.protocol.tensors import TENSORRT_CACHE
from preproc_gen.serving.server.preflight import read_configs
from preproc_gen.spec.model import Spec
from tests.support import ROOT, networks
from tests.support.cluster import require
from tests.support.commands import cli

MODEL_CONTROL = ["--model-control-mode", "--load-model", "--strict-readiness", "--exit-on-error"]


def compose_services(folder, *flags):
    require("docker-compose")
    command = ["docker-compose", *flags, "config", "--format=json"]
    result = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    assert result.stderr == b""
    return json.loads(result.stdout)["services"]


def check_service(service, repository, gpu):
    assert service["image"] == "nvcr.io/nvidia/tritonserver:26.06-py3"
    volume = service["volumes"][0]
    assert (volume["source"].replace("$$", "$"), volume["read_only"]) == (str(repository), True)
    assert f"--model-repository={volume['target']}" in service["command"]
    assert {(port["host_ip"], port["target"]) for port in service["ports"]} == {
        ("127.0.0.1", port) for port in (8000, 8001, 8002)
    }
    watchdog = service["entrypoint"][1:]
    assert service["healthcheck"]["test"][1:3] == watchdog
    assert watchdog[1].endswith("/triton_watchdog.py") and service["restart"] == "unless-stopped"
    assert int(service["shm_size"]) >= 1 << 30
    assert ("nvidia" in json.dumps(service.get("deploy"))) == gpu


def check_ready_for_tensorrt(service):
    cache = service["volumes"][-1]
    assert (cache["type"], cache["target"]) == ("volume", TENSORRT_CACHE)
    assert not cache.get("read_only")
    minutes = int(re.fullmatch(r"(\d+)m0s", service["healthcheck"]["start_period"])[1])
    assert 60 * minutes > TENSORRT_BUILD_SECONDS


def test_the_projects_compose_file_probes_the_pipelines_in_its_repository():
    services = compose_services(ROOT, "--profile=gpu")
    for name, service in services.items():
        check_service(service, ROOT / "model_repository", gpu=name == "triton-gpu")
        assert service["healthcheck"]["test"][3:] == [
            "--all-ready",
            "http://localhost:8000",
            service["volumes"][0]["target"],
        ]
    assert services["triton-gpu"]["profiles"] == ["gpu"] and "profiles" not in services["triton"]
    check_ready_for_tensorrt(services["triton-gpu"])


@pytest.mark.parametrize(("folder", "device"), [("my models $HOME", "cpu"), ("模型", "gpu")])
def test_a_generated_compose_file_serves_its_folder(folder, device, here):
    cli("generate", "-o", folder, "--device", device)
    service = compose_services(folder)["triton"]
    check_service(service, here / folder, device == "gpu")
    assert service["healthcheck"]["test"][-1].endswith("/v2/models/letterbox/ready")
    assert len(service["volumes"]) == 1


def test_tensorrt_gets_a_writable_cache_and_time_to_build(here):
    networks.colour_detector("model.onnx")
    flags = ["--preset=ultralytics", "--device=gpu", "--accelerator=tensorrt"]
    cli("generate", "-o", "models", "--model=model.onnx", *flags)
    check_ready_for_tensorrt(compose_services("models")["triton"])
    assert f'"{TENSORRT_CACHE}/' in (here / "models/letterbox_model/config.pbtxt").read_text()


def test_a_gpu_repository_merges_requests_and_warms_up(here):
    cli("generate", "--device=gpu", "--cores=4", "--set=serving.max_batch_size=16")
    config = read_configs(here / "model_repository")["letterbox_dali"]
    assert config.input[0].allow_ragged_batch
    assert config.dynamic_batching.max_queue_delay_microseconds > 0
    (group,) = config.instance_group
    assert (group.kind, group.count) == (group.KIND_GPU, 1)
    assert config.model_warmup[0].batch_size == 16
    assert config.parameters["num_threads"].string_value == "4"


@pytest.mark.parametrize(("flag", "bytes_per_value"), [("--fuse", 1), ("--no-fuse", 4)])
def test_the_cuda_pool_holds_the_pixels_of_every_request_in_flight(flag, bytes_per_value, here):
    networks.with_outputs("model.onnx", "float[1,3,640,640] images", logits=(1, 10))
    flags = ["--preset=ultralytics", "--decoder=classifier", "--device=gpu", flag]
    cli("generate", "--model=model.onnx", *flags)
    spec = find_manifest(Path("model_repository"), None).spec
    compose = Path("model_repository/docker-compose.yml").read_text()
    pool = int(re.search(r"--cuda-memory-pool-byte-size=0:(\d+)", compose)[1])
    in_flight = spec.serving.max_in_flight * 3 * 640 * 640 * bytes_per_value
    assert in_flight < pool < 1.2 * in_flight

    next_version = spec.model_copy(update={"version": 2})
    assert Container.for_pipelines([spec, next_version]).needed_pool_bytes == pool
    second_pipeline = spec.model_copy(update={"name": "other"})
    assert Container.for_pipelines([spec, second_pipeline]).needed_pool_bytes >= 2 * pool - MEBIBYTE


def test_the_user_is_told_when_the_cuda_pool_is_capped(tmp_path):
    spec = Spec(resize={"height": 1280, "width": 1280}, serving={"device": "gpu"})
    plan = plan_files(tmp_path, [spec])
    assert f"=0:{LARGEST_POOL_BYTES}".encode() in plan.contents["docker-compose.yml"]
    assert "lower serving.max_queue" in plan.notes[0]
    assert plan_files(tmp_path, [spec.changed("serving", max_queue=32)]).notes == []


def test_the_python_engine_gets_an_image_that_compose_builds_and_kubernetes_names(here):
    cli("generate", "-o", "models", "--engine=python", "--kubernetes")
    service = compose_services("models")["triton"]
    assert service["build"]["context"] == str(here / "models")
    assert service["image"] in (here / "models/kubernetes.yaml").read_text()
    assert service["environment"]["MALLOC_MMAP_MAX_"] == "0"
    pins = re.findall(r"[\w.-]+==[\d.]+", (here / "models/Dockerfile").read_text())
    tested = (ROOT / "dev-constraints.txt").read_text().replace("-", ".")
    assert len(pins) >= 4 and all(pin.replace("-", ".") in tested for pin in pins)


@pytest.mark.parametrize(
    ("serving", "expected"),
    [
        ({"triton": "25.05"}, []),
        ({}, ["--http-max-input-size"]),
        ({"model_control": True}, [*MODEL_CONTROL, "--http-max-input-size"]),
    ],
)
def test_triton_gets_only_options_that_its_version_has_and_the_spec_needs(serving, expected):
    command = Container.for_pipelines([Spec(serving=serving)]).command("/models")
    options = dict(option.split("=", 1) for option in command[2:])
    assert list(options) == ["--metrics-config", *expected]
    assert int(options.get("--http-max-input-size", 1 << 30)) > Spec().limits.bytes
