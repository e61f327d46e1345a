"""These tests check that `doctor` reports each fault of a host or a repository, with its fix."""

import socket
from dataclasses import replace

import onnx
import pytest

from preproc_gen.operations import host
from preproc_gen.operations.doctor import checkup
from preproc_gen.operations.host import Gpu, Host
from preproc_gen.serving.server.preflight import Ports
from tests.support import networks
from tests.support.commands import cli, refusal

GOOD_HOST = Host(
    is_jetson=False,
    gpus=[Gpu("L4", driver=580, compute_capability=8.9)],
    docker=None,
    has_nvidia_runtime=True,
    free_disk_bytes=1 << 40,
    free_memory_bytes=1 << 40,
    taken_ports=[],
)


def faults(report):
    """Return the name of each check that did not pass, and make sure that its fix is shown."""
    findings = [finding for finding in (*report.repository, *report.host) if finding.level != "ok"]
    assert all(finding.fix in report.as_text() for finding in findings)
    return [finding.check for finding in findings]


@pytest.fixture(scope="module")
def gpu_repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doctor") / "models"
    cli("generate", "-o", folder, "--device=gpu")
    return folder


@pytest.mark.parametrize(
    ("facts", "checks", "status"),
    [
        ({}, [], 0),
        ({"gpus": []}, ["driver"], 3),
        ({"gpus": host.gpus_in("Tesla V100, SXM2, 535.104.05, 7.0\n")}, ["driver", "gpu"], 3),
        ({"has_nvidia_runtime": False}, ["runtime"], 3),
        ({"docker": "stopped"}, ["docker"], 3),
        ({"taken_ports": [8001]}, ["ports"], 3),
        ({"is_jetson": True}, ["gpu", "gpu"], 3),
        ({"free_disk_bytes": 1 << 30, "free_memory_bytes": 1 << 30}, ["disk", "memory"], 0),
    ],
    ids=str,
)
def test_each_fault_of_a_host_has_its_finding_and_fix(gpu_repository, facts, checks, status):
    report = checkup(gpu_repository, None, replace(GOOD_HOST, **facts))
    assert (faults(report), report.exit_status) == (checks, status)


def test_each_fault_of_a_repository_has_its_finding_and_fix(here):
    model = onnx.load(networks.colour_detector(here / "m.onnx"))
    model.ir_version = 11
    onnx.save(model, "m.onnx")
    cli("generate", "-o", "models", "--model=m.onnx", "--preset=ultralytics")
    models = here / "models"
    assert faults(checkup(models, None, GOOD_HOST)) == []
    assert faults(checkup(models, "25.05", GOOD_HOST)) == ["dali", "onnx"]

    (models / "lost+found").mkdir()
    (models / "letterbox_postprocess/1/model.py").unlink()
    compose = models / "docker-compose.yml"
    compose.write_text(compose.read_text().replace("2gb", "1m"))
    report = checkup(models, None, GOOD_HOST)
    assert (faults(report), report.exit_status) == (["folders", "files", "shared memory"], 1)


def test_merged_batches_need_a_driver(here):
    cli("generate", "--set=serving.dynamic_batching=true")
    assert faults(checkup(here / "model_repository", None, GOOD_HOST)) == ["driver"]


def test_the_command_reports_a_busy_port_on_this_host_and_refuses_a_bad_tag(
    gpu_repository, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(host, "PORTS", Ports(port))
        assert f"Port {port} is in use" in cli("doctor", gpu_repository, status=3).stdout
    assert "--triton latest" in refusal("doctor", gpu_repository, "--triton=latest")
