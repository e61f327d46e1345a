"""These tests check the generated Kubernetes files, and apply them to a real API server."""

import json
import re
import tarfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from preproc_gen.build.repository.container import TENSORRT_BUILD_SECONDS, template_bytes
from preproc_gen.build.repository.deployment import plan_files
from preproc_gen.build.repository.kubernetes import resource_name
from preproc_gen.build.repository.pod_resources import pod_resources, usable_cores
from preproc_gen.protocol.tensors import TENSORRT_CACHE
from preproc_gen.spec.kubernetes import Kubernetes, is_resource_name
from preproc_gen.spec.model import Spec
from tests.support import ROOT, networks
from tests.support.cluster import api_server
from tests.support.commands import cli, refusal, snapshot

BASE = Path("model_repository")
FILE = BASE / "kubernetes.yaml"
ALL_KINDS = "deployment,service,hpa,pdb,configmap,networkpolicy"


def generate(*flags):
    return cli("generate", "--kubernetes", "--engine=python", *flags).output


def gpu_model_flags():
    networks.colour_detector("model.onnx")
    return ["--model=model.onnx", "--preset=ultralytics", "--device=gpu"]


def resources():
    return {item["kind"]: item for item in yaml.safe_load_all(FILE.read_text())}


def pod_and_container(objects):
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    return pod, pod["containers"][0]


def spec_with(name="a", **serving):
    return Spec(name=name, serving=serving, kubernetes={})


@pytest.mark.parametrize("cores", [1, 3, 8])
def test_cores_set_the_cpu_request(cores, here):
    generate(f"--cores={cores}")
    assert pod_and_container(resources())[1]["resources"]["requests"]["cpu"] == str(cores)


@pytest.mark.parametrize(
    ("serving", "cores"),
    [
        ({"instances": 2, "threads": 4}, 2),
        ({"instances": 2, "threads": 4, "dynamic_batching": True}, 8),
        ({"instances": 1, "threads": 4, "device": "gpu"}, 4),
        ({"instances": 1, "threads": 1, "cores": 8}, 1),
        ({"instances": 8, "threads": 1, "cores": 4}, 4),
    ],
)
def test_the_request_is_what_the_instances_and_threads_can_use(serving, cores):
    assert usable_cores(spec_with(**serving)) == cores


@given(st.lists(st.integers(1, 64), min_size=1, max_size=4))
def test_any_one_overloaded_pipeline_fires_the_autoscaler(instance_counts):
    specs = [spec_with(f"p{index}", instances=count) for index, count in enumerate(instance_counts)]
    pod = pod_resources(specs, [])
    assert pod.cores == max(instance_counts)
    # Kubernetes scales only when the use is over 1.1 times the target.
    assert min(instance_counts) > 1.1 * pod.cores * pod.target_cpu_percent / 100
    assert pod.memory_limit_gibibytes >= 2 * pod.memory_request_gibibytes - 1


def test_the_memory_request_grows_with_the_weights_of_each_instance(tmp_path):
    ports = {"inputs": [{"name": "x", "dtype": "float32", "shape": [1, 3, 640, 640]}]}
    spec = Spec(name="a", model={"path": "m.onnx", **ports}, serving={"instances": 4})
    without_weights = pod_resources([spec], [tmp_path]).memory_request_gibibytes
    (tmp_path / "a_model" / "1").mkdir(parents=True)
    for name in ("model.onnx", "fused.onnx"):
        with (tmp_path / "a_model" / "1" / name).open("wb") as sparse_file:
            sparse_file.truncate(1 << 30)
    assert pod_resources([spec], [tmp_path]).memory_request_gibibytes == without_weights + 8


@given(st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", fullmatch=True))
@settings(max_examples=30)
def test_every_pipeline_name_gives_a_valid_resource_name(pipeline):
    assert is_resource_name(resource_name(Kubernetes(), pipeline, []))


@pytest.mark.parametrize("name", ["Big", "1a", "a.b", "a-", "a" * 57])
def test_an_invalid_resource_name_is_refused(name, here):
    assert "lower-case letters" in refusal("generate", f"--set=kubernetes.name={name}")


def test_the_name_stays_as_pipelines_come_and_go_and_each_pipeline_is_probed(here):
    generate("--name=My_Model")
    generate("--name=a.b")
    probe = pod_and_container(resources())[1]["readinessProbe"]["exec"]["command"]
    assert [url.split("/")[-2] for url in probe[-2:]] == ["My_Model", "a.b"]
    cli("remove", BASE, "--name=My_Model")
    assert resources()["Service"]["metadata"]["name"] == "triton-my-model"
    probe = pod_and_container(resources())[1]["readinessProbe"]
    assert probe["httpGet"]["path"] == "/v2/models/a.b/ready"


def test_an_edited_file_is_kept_and_does_not_block_generate(here):
    generate("--cores=1")
    for path in (FILE, BASE / "kustomization.yaml", BASE / "prometheus-rules.yaml"):
        path.write_text(path.read_text() + "# mine\n")
    edited = snapshot(BASE)
    assert "edited" not in generate("--cores=1") and snapshot(BASE) == edited
    assert "kept kubernetes.yaml, which you have edited" in generate("--cores=2")
    assert FILE.read_bytes() == edited["kubernetes.yaml"]
    generate("--cores=2", "--force")
    assert "# mine" not in FILE.read_text()


def test_windows_line_endings_are_not_an_edit(tmp_path):
    for name, content in plan_files(tmp_path, [spec_with(instances=1)]).contents.items():
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    plan = plan_files(tmp_path, [spec_with(instances=2)])
    assert plan.edited == [] and "kubernetes.yaml" in plan.contents


def test_another_pipeline_or_an_older_version_does_not_silently_replace_the_settings(tmp_path):
    old = Spec(name="a", version=1, kubernetes={"repository": "s3://old/models"})
    new = Spec(name="a", version=2, kubernetes={"repository": "s3://new/models"})
    plan = plan_files(tmp_path, [spec_with("b"), old, new])
    assert b"s3://new/models" in plan.contents["kubernetes.yaml"]
    assert "does not use" not in str(plan.notes)
    plan = plan_files(tmp_path, [Spec(name="b", kubernetes={"claim": "mine"}), new])
    assert "does not use kubernetes.repository of 'a'" in plan.notes[0]


def test_the_image_with_the_models_runs_the_pods_command(here):
    generate("--set=kubernetes={models_in_image: true, image: 'registry/models:7'}")
    pod, triton = pod_and_container(resources())
    assert triton["image"] == "registry/models:7"
    assert [volume["name"] for volume in pod["volumes"]] == ["shared-memory", "watchdog"]
    dockerfile = (BASE / "Dockerfile.models").read_text()
    assert "pip install" in dockerfile
    assert f"COPY --chown={pod['securityContext']['runAsUser']}:1000 . /models\n" in dockerfile
    command = json.loads(re.search(r"^CMD (.*)", dockerfile, re.MULTILINE)[1])
    assert "--model-repository=/models" in command and triton["args"][: len(command)] == command
    generate()
    assert not (BASE / "Dockerfile.models").exists()


def test_the_base_adds_no_folder_that_triton_would_take_for_a_model(tmp_path):
    spec = Spec(kubernetes={"models_in_image": True, "queue_milliseconds": 5})
    names = plan_files(tmp_path, [spec]).contents
    assert "kustomization.yaml" in names and not any("/" in name for name in names)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as kubectl:
        yield kubectl


@pytest.fixture
def kubectl(cluster, here):
    return cluster.restricted_namespace()


def create_pod(kubectl, deployment):
    """Create the pod that the Deployment's controller would, which Pod Security must admit."""
    template = deployment["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": template["spec"]}
    return kubectl.run("create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))


def apply(kubectl, *arguments):
    """Apply files, check that their pod is admitted, and return the stored objects by kind."""
    objects = kubectl.objects("apply", *arguments)
    result = create_pod(kubectl, objects["Deployment"])
    assert result.returncode == 0, result.stderr
    return objects


@pytest.mark.slow
def test_the_default_file_is_admitted_and_planted_faults_are_not(kubectl):
    generate()
    objects = apply(kubectl, "-f", FILE)
    assert objects.keys() == {
        "Deployment",
        "Service",
        "HorizontalPodAutoscaler",
        "PodDisruptionBudget",
        "ConfigMap",
    }
    pod, triton = pod_and_container(objects)
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == labels
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert (
        objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == "triton-letterbox"
    )
    assert "replicas" not in resources()["Deployment"]["spec"] and "tolerations" not in pod

    script = Path(triton["command"][-1])
    (mount,) = [
        mount for mount in triton["volumeMounts"] if mount["mountPath"] == str(script.parent)
    ]
    (volume,) = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
    assert volume["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    assert objects["ConfigMap"]["data"][script.name] == template_bytes(script.name).decode()
    pause = int(triton["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pause + int(triton["args"][-1].split("=")[1]) < pod["terminationGracePeriodSeconds"]

    triton["securityContext"]["allowPrivilegeEscalation"] = True
    assert "violates PodSecurity" in create_pod(kubectl, objects["Deployment"]).stderr
    misspelled = FILE.read_text().replace("readinessProbe", "readynessProbe")
    assert "unknown field" in kubectl.run("apply", "-f", "-", stdin=misspelled).stderr


@pytest.mark.slow
def test_a_gpu_deployment_has_no_cpu_autoscaler_and_time_to_build_its_engine(kubectl):
    bucket = "--set=kubernetes={repository: 's3://bucket/$(A)', secret: '1e3', min_replicas: 3}"
    generate(*gpu_model_flags(), "--accelerator=tensorrt", bucket)
    objects = apply(kubectl, "-f", FILE)
    deployment = objects["Deployment"]["spec"]
    pod, triton = pod_and_container(objects)
    assert "HorizontalPodAutoscaler" not in objects and deployment["replicas"] == 3
    assert deployment["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert triton["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert pod["tolerations"][0]["key"] == "nvidia.com/gpu"
    assert "--model-repository=s3://bucket/$$(A)" in triton["args"]
    assert triton["envFrom"] == [{"secretRef": {"name": "1e3"}}]
    assert {"name": "tensorrt-cache", "mountPath": TENSORRT_CACHE} in triton["volumeMounts"]
    probe = triton["startupProbe"]
    start_seconds = probe["failureThreshold"] * probe["periodSeconds"]
    assert TENSORRT_BUILD_SECONDS < start_seconds < deployment["progressDeadlineSeconds"]


@pytest.mark.slow
def test_a_gpu_deployment_can_scale_on_queue_time_and_write_its_claim(kubectl):
    values = "{queue_milliseconds: 20, storage_class: '0o17', claim: 'y', sub_path: models}"
    generate(*gpu_model_flags(), f"--set=kubernetes={values}")
    objects = apply(kubectl, "-f", FILE)
    claim = objects["PersistentVolumeClaim"]
    assert (claim["metadata"]["name"], claim["spec"]["storageClassName"]) == ("y", "0o17")
    pod, triton = pod_and_container(objects)
    assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == "y"
    assert triton["volumeMounts"][0]["subPath"] == "models"
    assert "tensorrt" not in json.dumps(pod)
    (rule,) = yaml.safe_load((BASE / "prometheus-adapter.yaml").read_text())["rules"]["custom"]
    (metric,) = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]


@pytest.mark.slow
def test_the_manuals_overlay_applies_and_survives_generate(kubectl):
    manual = (ROOT / "docs" / "guides" / "kubernetes.md").read_text()
    overlay = Path("production") / "kustomization.yaml"
    overlay.parent.mkdir()
    overlay.write_text(re.search(rf"# {overlay}\n(.*?)```", manual, re.DOTALL)[1])
    generate("--model-control", "--cores=1")
    apply(kubectl, "-k", overlay.parent)
    generate("--model-control", "--cores=3")
    objects = apply(kubectl, "-k", overlay.parent)

    pod, triton = pod_and_container(objects)
    assert triton["resources"]["requests"]["cpu"] == "3"
    assert triton["resources"]["limits"]["memory"] == "8Gi"
    assert pod["nodeSelector"] == {"pool": "inference"}
    name = objects["Deployment"]["metadata"]["name"]
    assert name == "prod-triton-letterbox"
    assert objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == name
    assert pod["volumes"][-1]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]

    policy = objects["NetworkPolicy"]["spec"]
    assert policy["podSelector"] == objects["Deployment"]["spec"]["selector"]
    assert policy["podSelector"]["matchLabels"]["environment"] == "prod"
    inference, metrics = policy["ingress"]
    client = {"key": "triton-letterbox-client", "operator": "In", "values": ["true"]}
    assert inference["from"] == [{"podSelector": {"matchExpressions": [client]}}]
    assert [port["port"] for port in inference["ports"]] == [8000, 8001]
    assert [port["port"] for port in metrics["ports"]] == [8002]


@pytest.mark.slow
def test_the_released_file_is_upgraded_in_place_and_can_then_be_renamed(kubectl, here):
    stored = ROOT / "tests" / "stored" / "64fcfa4" / "detector"
    with tarfile.open(stored / "repository.tar.xz") as archive:
        archive.extractall(here, filter="data")
    Path("repository").rename(BASE)
    released = kubectl.objects("apply", "-f", FILE)

    assert "kubectl delete" not in cli("regenerate", BASE).output
    upgraded = apply(kubectl, "-f", FILE)
    for kind, item in released.items():
        assert upgraded[kind]["metadata"]["uid"] == item["metadata"]["uid"]
    assert pod_and_container(upgraded)[1]["resources"]["requests"]["cpu"] == "1"

    # A selector cannot change, which is why the generated one holds only the name.
    relabelled = FILE.read_text().replace("io/name: triton", "io/name: other")
    assert "immutable" in kubectl.run("apply", "-f", "-", stdin=relabelled).stderr

    output = cli("generate", stored / "spec.yaml", "--set=kubernetes.name=shop").output
    apply(kubectl, "-f", FILE)
    kubectl(*re.search(r"kubectl (delete .*)", output)[1].split())
    remaining = kubectl("get", ALL_KINDS, "--output=name").split()
    assert len(remaining) == 5 and all("/shop" in name for name in remaining)
