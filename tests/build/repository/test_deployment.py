import json
import os
import re
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from preproc_gen.serving.server.preflight import read_configs
from preproc_gen.spec.model import Spec
from tests.support import ROOT
from tests.support.commands import cli

MODEL_CONTROL = ["--model-control-mode", "--load-model", "--strict-readiness", "--exit-on-error"]


def compose_services(folder, *flags):
    """As the real docker-compose resolves them."""
    if not shutil.which("docker-compose") and not os.environ.get("CI"):
        pytest.skip("needs docker-compose, which conda-forge has")
    command = ["docker-compose", *flags, "config", "--format=json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    assert done.stderr == b""
    return json.loads(done.stdout)["services"]


def check_service(service, repository, gpu):
    assert service["image"] == "nvcr.io/nvidia/tritonserver:26.06-py3"
    volume = service["volumes"][0]
    assert (volume["source"], volume["read_only"]) == (str(repository), True)
    assert f"--model-repository={volume['target']}" in service["command"]
    assert {(port["host_ip"], port["target"]) for port in service["ports"]} == {
        ("127.0.0.1", port) for port in (8000, 8001, 8002)
    }
    assert service["healthcheck"]["test"][-1].endswith("/ready")
    assert int(service["shm_size"]) >= 1 << 30
    assert ("nvidia" in json.dumps(service.get("deploy"))) == gpu


def test_the_projects_compose_file():
    (service,) = compose_services(ROOT).values()
    check_service(service, ROOT / "model_repository", gpu=False)
    service = compose_services(ROOT, "--profile=gpu")["triton-gpu"]
    check_service(service, ROOT / "model_repository", gpu=True)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("folder", ["my models $HOME", "模型"])
def test_a_generated_compose_file(device, folder, here):
    cli("generate", "-o", folder, "--device", device)
    service = compose_services(folder)["triton"]
    service["volumes"][0]["source"] = service["volumes"][0]["source"].replace("$$", "$")
    check_service(service, here / folder, device == "gpu")


def test_a_gpu_repository_is_tuned(here):
    cli("generate", "--device=gpu", "--size=1280", "--set=serving.max_batch_size=16")
    config = read_configs(here / "model_repository")["letterbox_dali"]
    assert config.input[0].allow_ragged_batch
    assert config.dynamic_batching.max_queue_delay_microseconds > 0
    assert [(group.kind == group.KIND_GPU, group.count) for group in config.instance_group] == [
        (True, 1)
    ]
    assert config.model_warmup[0].batch_size == 16
    assert int(config.parameters["num_threads"].string_value) > 1
    compose = yaml.safe_load((here / "model_repository" / "docker-compose.yml").read_text())
    pool = compose["services"]["triton"]["command"][-1]
    pool = int(pool.removeprefix("--cuda-memory-pool-byte-size=0:"))
    assert 16 * 3 * 1280 * 1280 * 4 <= pool <= 1 << 30


def test_the_python_engine_gets_an_image_that_compose_builds_and_kubernetes_names(here):
    cli("generate", "-o", "models", "--engine=python", "--kubernetes")
    service = compose_services("models")["triton"]
    assert service["build"]["context"] == str(here / "models")
    assert service["image"] in (here / "models/kubernetes.yaml").read_text()
    assert service["environment"]["MALLOC_MMAP_MAX_"] == "0"
    pins = re.findall(r"[\w.-]+==[\d.]+", (here / "models/Dockerfile").read_text())
    tested = (ROOT / "dev-constraints.txt").read_text().replace("-", ".")
    assert len(pins) == 4 and all(pin.replace("-", ".") in tested for pin in pins)


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        (["--triton=25.05"], []),
        ([], ["--http-max-input-size"]),
        (["--model-control"], [*MODEL_CONTROL, "--http-max-input-size"]),
    ],
)
def test_the_container_gets_only_options_that_it_has_and_that_were_asked_for(flags, wanted, here):
    cli("generate", "-o", "models", *flags)
    options = dict(
        each.split("=", 1) for each in compose_services("models")["triton"]["command"][2:]
    )
    assert list(options) == ["--metrics-config", *wanted]
    assert int(options.get("--http-max-input-size", 1 << 30)) > Spec().limits.bytes


def check_schema(document):
    kubernetes_validate.validate(document, kubernetes_validate.utils.latest_version(), True)


def test_a_gpu_deployment_scales_on_queue_time_drains_and_needs_no_spare_gpu(here):
    cluster = "--set=kubernetes={queue_milliseconds: 20, storage_class: nfs, sub_path: models}"
    cli("generate", "-o", "models", "--device=gpu", cluster)
    documents = list(yaml.safe_load_all((here / "models/kubernetes.yaml").read_text()))
    for document in documents:
        check_schema(document)
    deployment, _, autoscaler, budget, claim = (each["spec"] for each in documents)
    pod = deployment["template"]["spec"]
    (triton,) = pod["containers"]
    pause = int(triton["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pause + int(triton["args"][-1].split("=")[1]) < pod["terminationGracePeriodSeconds"]
    assert deployment["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert budget["selector"] == deployment["selector"]
    assert claim["accessModes"] == ["ReadWriteMany"]
    adapter = yaml.safe_load((here / "models/prometheus-adapter.yaml").read_text())
    (rule,), (metric,) = adapter["rules"]["custom"], autoscaler["metrics"]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--set=kubernetes.claim=my-models"],
        ["--device=gpu", "--set=kubernetes={repository: 's3://bucket/$(A)', secret: keys}"],
    ],
)
def test_kubernetes_manifests_pass_the_real_schemas(flags, here):
    cli("generate", "--kubernetes", *flags)
    text = (here / "model_repository" / "kubernetes.yaml").read_text()
    deployment, service, autoscaler, _ = documents = list(yaml.safe_load_all(text))
    for document in documents:
        check_schema(document)
    template = deployment["spec"]["template"]
    pod, (triton,) = template["spec"], template["spec"]["containers"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert {"startupProbe", "readinessProbe", "livenessProbe"} <= triton.keys()
    assert {each["name"] for each in pod["volumes"]} == {
        each["name"] for each in triton["volumeMounts"]
    }
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    assert autoscaler["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    if "--device=gpu" in flags:
        assert "--model-repository=s3://bucket/$$(A)" in triton["args"]
        assert triton["resources"]["limits"]["nvidia.com/gpu"] == 1
    else:
        assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == "my-models"
    triton["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        check_schema(deployment)


@pytest.mark.parametrize("name", ["1e3", "y", "0o17"])
def test_a_kubernetes_name_stays_text(name, here):
    cli("generate", f"--set=kubernetes={{claim: {name}, secret: {name}}}")
    text = (here / "model_repository" / "kubernetes.yaml").read_text()
    assert f'claimName: "{name}"' in text and f'name: "{name}"' in text


def test_with_several_pipelines_each_must_be_ready(here):
    for name in ("a", "b.c"):
        cli("generate", "--kubernetes", "--name", name)
    deployment = next(yaml.safe_load_all((here / "model_repository/kubernetes.yaml").read_text()))
    check_schema(deployment)
    probe = deployment["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]
    assert [url.split("/")[-2] for url in probe["exec"]["command"][-2:]] == ["a", "b.c"]
