"""This module writes kubernetes.yaml, the resources of a repository's Kustomize base."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import Template
from typing import Any

import yaml

from preproc_gen.build.repository.container import (
    ALLOCATOR,
    ENTRYPOINT,
    MODELS_FOLDER,
    WATCHDOG,
    Container,
    template_bytes,
)
from preproc_gen.build.repository.dockerfiles import MODELS_DOCKERFILE
from preproc_gen.build.repository.pod_resources import PodResources
from preproc_gen.protocol.errors import WarningNote
from preproc_gen.protocol.tensors import TENSORRT_CACHE
from preproc_gen.spec.kubernetes import LONGEST_RESOURCE_NAME, Kubernetes, is_resource_name

QUEUE_METRIC = "triton_queue_milliseconds"
_GPU = "nvidia.com/gpu"
_WATCHDOG_FOLDER = "/opt/preproc-gen"
_WATCHDOG_PATH = f"{_WATCHDOG_FOLDER}/{WATCHDOG}"
_START_SECONDS = 600
_IMAGE_PULL_SECONDS = 600

# A Kubernetes resource, or a part of one, as parsed YAML.
Document = dict[str, Any]
# A resource's kind and name.
ResourceId = tuple[str, str]


class _Dumper(yaml.SafeDumper):
    """Writes YAML in which Kubernetes reads every string as a string."""


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """Write a string as a block if it has several lines, and in quotes if it could be misread."""
    style = None
    if "\n" in text:
        style = "|"
    elif re.fullmatch(r"[ynYN]|[\d.].*", text):
        # Kubernetes reads `y` as true and `1e3` as a number, but PyYAML would not quote them.
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def resources_in(text: bytes) -> list[ResourceId]:
    """Return the resources in a kubernetes.yaml. The list is empty if the file is malformed."""
    try:
        documents = filter(None, yaml.safe_load_all(text))
        return [
            (str(document["kind"]), str(document["metadata"]["name"])) for document in documents
        ]
    except (yaml.YAMLError, KeyError, TypeError):
        return []


def resource_name(settings: Kubernetes, pipeline: str, previous: Sequence[ResourceId]) -> str:
    """Return the name of the Deployment and of the resources around it.

    A repository keeps the name in its previous file when pipelines are added or removed. Applying
    a file with another name would start a second Deployment, and clients would not find it.
    """
    if settings.name:
        return settings.name
    for kind, name in previous:
        if kind == "Deployment" and is_resource_name(name):
            return name
    name = "triton-" + re.sub(r"[^a-z0-9]+", "-", pipeline.lower()).strip("-")
    if len(name) <= LONGEST_RESOURCE_NAME:
        return name
    # The hash keeps apart long names that differ only at their ends.
    suffix = "-" + hashlib.sha256(pipeline.encode()).hexdigest()[:6]
    return name[: LONGEST_RESOURCE_NAME - len(suffix)] + suffix


@dataclass(frozen=True)
class Workload:
    """Builds the Kubernetes resources that run one container."""

    name: str
    container: Container
    settings: Kubernetes
    resources: PodResources

    @property
    def image(self) -> str:
        """Return the image that the pods run."""
        if self.settings.image:
            return self.settings.image
        return f"{self.name}:latest" if self.settings.models_in_image else self.container.image

    @property
    def uses_claim(self) -> bool:
        """Return whether the pods read the models from a volume claim."""
        return not (self.settings.repository or self.settings.models_in_image)

    def as_bytes(self) -> bytes:
        """Return the content of kubernetes.yaml."""
        return yaml.dump_all(self._documents(), Dumper=_Dumper, sort_keys=False).encode()

    def notes(self) -> list[str]:
        """Return what the user needs to know before applying the file."""
        resources, settings = self.resources, self.settings
        notes = [
            f"kubernetes.yaml runs '{self.name}'. Each pod requests cpu: {resources.cores} and "
            f"memory: {resources.memory_request_gibibytes}Gi."
        ]
        if not self._scaling_metric():
            notes.append(
                f"It has a fixed number of replicas ({settings.min_replicas}), because CPU use "
                "does not show how busy a GPU is. To scale on queue time, add "
                "--set kubernetes.queue_milliseconds=50."
            )
        if self.uses_claim and not settings.storage_class:
            notes.append(
                f"The claim '{settings.claim}' must be ReadOnlyMany or ReadWriteMany, or replicas "
                "on other nodes cannot start. To have such a claim written, add "
                "--set kubernetes.storage_class=NAME."
            )
        if self.container.model_control:
            notes.append(
                "Model control is on, so a NetworkPolicy admits only clients in the same namespace "
                f"whose pods have the label {self.name}-client=true. Label them before you apply."
            )
        if settings.models_in_image:
            notes.append(
                f"The pods read the models from the image {self.image}. Build {MODELS_DOCKERFILE}, "
                "push it under a new tag after every change, and name it with "
                "--set kubernetes.image=NAME:TAG or in an overlay."
            )
        elif self.container.packages and not settings.image:
            notes.append(
                f"kubernetes.yaml names the image {self.image}. Build the Dockerfile, push the "
                "image where your cluster can pull it, and add --set kubernetes.image=NAME."
            )
        return notes

    def leftover_warnings(self, previous: Sequence[ResourceId]) -> list[str]:
        """Warn of resources that the new file drops, because `kubectl apply` never deletes."""
        current = [
            (document["kind"], document["metadata"]["name"]) for document in self._documents()
        ]
        leftovers = [
            f"{kind.lower()}/{name}"
            for kind, name in previous
            # A claim holds the user's models, so deleting it is never advised.
            if (kind, name) not in current and kind != "PersistentVolumeClaim"
        ]
        if not leftovers:
            return []
        warning = (
            "the previous kubernetes.yaml had resources that the new one lacks, and they stay in "
            f"the cluster. Apply the new file, check that clients use the Service '{self.name}', "
            f"then run: kubectl delete {' '.join(leftovers)}"
        )
        return [WarningNote(warning)]

    def _documents(self) -> list[Document]:
        """Fill in the template's resources, and drop those that the settings do not need."""
        text = Template(template_bytes("kubernetes.yaml").decode()).substitute(name=self.name)
        by_kind = {document["kind"]: document for document in yaml.safe_load_all(text)}
        settings = self.settings
        self._fill_deployment(by_kind["Deployment"]["spec"])
        by_kind["ConfigMap"]["data"] = {WATCHDOG: template_bytes(WATCHDOG).decode()}

        if metric := self._scaling_metric():
            by_kind["HorizontalPodAutoscaler"]["spec"].update(
                minReplicas=settings.min_replicas,
                maxReplicas=settings.max_replicas,
                metrics=[metric],
            )
            # Otherwise every `kubectl apply` would reset the number that the autoscaler chose.
            del by_kind["Deployment"]["spec"]["replicas"]
        else:
            del by_kind["HorizontalPodAutoscaler"]

        if self.uses_claim and settings.storage_class:
            claim = by_kind["PersistentVolumeClaim"]
            claim["metadata"]["name"] = settings.claim
            claim["spec"]["storageClassName"] = settings.storage_class
        else:
            del by_kind["PersistentVolumeClaim"]

        if not self.container.model_control:
            del by_kind["NetworkPolicy"]
        return list(by_kind.values())

    def _scaling_metric(self) -> Document | None:
        """Return the autoscaler's metric, or None if there should be no autoscaler."""
        if milliseconds := self.settings.queue_milliseconds:
            queue_time = {"type": "AverageValue", "averageValue": str(milliseconds)}
            return {
                "type": "Pods",
                "pods": {"metric": {"name": QUEUE_METRIC}, "target": queue_time},
            }
        if self.container.gpu:
            return None
        cpu_use = {"type": "Utilization", "averageUtilization": self.resources.target_cpu_percent}
        return {"type": "Resource", "resource": {"name": "cpu", "target": cpu_use}}

    def _fill_deployment(self, deployment: Document) -> None:
        pod = deployment["template"]["spec"]
        (triton,) = pod["containers"]
        self._fill_container(triton)
        for volume, mount in self._volumes():
            pod["volumes"].append(volume)
            triton["volumeMounts"].append({"name": volume["name"], **mount})

        start_seconds = _START_SECONDS + self.container.build_seconds
        startup_probe = triton["startupProbe"]
        startup_probe["failureThreshold"] = math.ceil(
            start_seconds / startup_probe["periodSeconds"]
        )
        deployment["progressDeadlineSeconds"] = _IMAGE_PULL_SECONDS + start_seconds
        deployment["replicas"] = self.settings.min_replicas

        # Changing a ConfigMap does not restart the pods, but changing this annotation does.
        annotations = deployment["template"]["metadata"]["annotations"]
        annotations["checksum/watchdog"] = hashlib.sha256(template_bytes(WATCHDOG)).hexdigest()

        if self.container.gpu:
            triton["resources"]["limits"][_GPU] = 1
            pod["tolerations"] = [{"key": _GPU, "operator": "Exists", "effect": "NoSchedule"}]
            # An extra pod would wait for a GPU that only an old pod can free.
            deployment["strategy"] = {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1},
            }

    def _fill_container(self, triton: Document) -> None:
        triton["image"] = self.image
        triton["command"] = [ENTRYPOINT, "python3", _WATCHDOG_PATH]
        # Kubernetes expands $(NAME) in arguments, and $$ stands for a plain dollar sign.
        repository = (self.settings.repository or MODELS_FOLDER).replace("$", "$$")
        triton["args"] = [
            *self.container.command(repository),
            # Clients look for new replicas only when a connection ends.
            "--grpc-max-connection-age=60000",
            "--grpc-max-connection-age-grace=60000",
            "--exit-timeout-secs=30",
        ]
        triton["env"] = [{"name": name, "value": value} for name, value in ALLOCATOR.items()]
        if self.settings.secret:
            triton["envFrom"] = [{"secretRef": {"name": self.settings.secret}}]
        triton["startupProbe"].update(self._readiness_check())
        triton["readinessProbe"].update(self._readiness_check())
        triton["resources"] = {
            "requests": {
                "cpu": str(self.resources.cores),
                "memory": f"{self.resources.memory_request_gibibytes}Gi",
            },
            "limits": {"memory": f"{self.resources.memory_limit_gibibytes}Gi"},
        }

    def _readiness_check(self) -> Document:
        """Return an HTTP probe if one URL shows that all is ready, and otherwise a command."""
        container = self.container
        # With model control, `deploy` can give a pipeline stages while the pod is running.
        may_call_models = container.has_stages or container.model_control
        if len(container.pipelines) == 1 and not may_call_models:
            return {"httpGet": {"path": container.ready_paths[0], "port": "http"}}
        return {"exec": {"command": container.ready_command(_WATCHDOG_PATH)}}

    def _volumes(self) -> list[tuple[Document, Document]]:
        """Return each volume of the pod, with the settings of its mount."""
        volumes: list[tuple[Document, Document]] = []
        if self.uses_claim:
            claim = {"claimName": self.settings.claim, "readOnly": True}
            mount = {"mountPath": MODELS_FOLDER, "readOnly": True}
            if self.settings.sub_path:
                mount["subPath"] = self.settings.sub_path
            volumes.append(({"name": "models", "persistentVolumeClaim": claim}, mount))

        memory = {"medium": "Memory", "sizeLimit": f"{self.container.shared_memory_gibibytes}Gi"}
        volumes.append(({"name": "shared-memory", "emptyDir": memory}, {"mountPath": "/dev/shm"}))

        # The watchdog cannot come from the repository, because a bucket is not mounted.
        watchdog = {"name": "watchdog", "configMap": {"name": f"{self.name}-watchdog"}}
        volumes.append((watchdog, {"mountPath": _WATCHDOG_FOLDER, "readOnly": True}))

        if self.container.tensorrt_networks:
            cache = {"name": "tensorrt-cache", "emptyDir": {}}
            volumes.append((cache, {"mountPath": TENSORRT_CACHE}))
        return volumes


def adapter_values() -> bytes:
    """Return the Helm values with which prometheus-adapter gives the autoscaler its metric."""
    document = yaml.safe_load(template_bytes("prometheus-adapter.yaml"))
    document["rules"]["custom"][0]["name"]["as"] = QUEUE_METRIC
    return yaml.safe_dump(document, sort_keys=False, width=1000).encode()
