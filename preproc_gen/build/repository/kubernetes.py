"""kubernetes.yaml for a repository."""

from typing import Any

import yaml

from preproc_gen.build.repository.container import (
    ALLOCATOR,
    ENTRYPOINT,
    WATCHDOG,
    Container,
    template,
    template_bytes,
)
from preproc_gen.spec.kubernetes import Kubernetes

QUEUE_METRIC = "triton_queue_milliseconds"


class _Quoted(str):
    """Kubernetes reads YAML 1.1 more eagerly than PyYAML: to it, 1e3 is a number and y is true."""


class _Program(str):
    """Written line by line, so that it can be read."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), '"')
)


_Dumper.add_representer(
    _Program, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), "|")
)


def _ready_probe(container: Container) -> dict[str, Any]:
    if len(container.pipelines) == 1:
        return {"httpGet": {"path": container.ready_paths[0], "port": "http"}}
    return {"exec": {"command": container.ready_command()}}


def kubernetes_file(container: Container, cluster: Kubernetes) -> bytes:
    deployment, service, autoscaler, budget, claim = template("kubernetes.yaml")
    documents = [deployment, service, autoscaler, budget]
    pod = deployment["spec"]["template"]["spec"]
    (triton,) = pod["containers"]
    triton["image"] = _Quoted(cluster.image or container.image)
    triton["env"] = [{"name": name, "value": _Quoted(value)} for name, value in ALLOCATOR.items()]
    # In the manifest itself, since a repository in a bucket is not mounted.
    triton["command"] = [ENTRYPOINT, "python3", "-c", _Program(template_bytes(WATCHDOG).decode())]
    for probe in ("startupProbe", "readinessProbe"):
        triton[probe] |= _ready_probe(container)
    # Kubernetes expands $(NAME) in arguments, and $$ stands for a plain dollar sign.
    triton["args"] = container.command((cluster.repository or "/models").replace("$", "$$"))
    # Clients look for new replicas only when a connection ends.
    triton["args"] += ["--grpc-max-connection-age=60000", "--grpc-max-connection-age-grace=60000"]
    # With the pause before it, this stays within the pod's grace period.
    triton["args"].append("--exit-timeout-secs=30")
    if cluster.sub_path:
        triton["volumeMounts"][0]["subPath"] = _Quoted(cluster.sub_path)
    if cluster.storage_class:
        claim["metadata"]["name"] = _Quoted(cluster.claim)
        claim["spec"]["storageClassName"] = _Quoted(cluster.storage_class)
        documents.append(claim)
    if cluster.repository:
        del pod["volumes"][0], triton["volumeMounts"][0]
    else:
        pod["volumes"][0]["persistentVolumeClaim"]["claimName"] = _Quoted(cluster.claim)
    if cluster.secret:
        triton["envFrom"] = [{"secretRef": {"name": _Quoted(cluster.secret)}}]
    if container.gpu:
        triton["resources"]["limits"]["nvidia.com/gpu"] = 1
        # A surge would wait for a GPU that only the old replica can free.
        deployment["spec"]["strategy"] = {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1},
        }
    if cluster.queue_milliseconds:
        target = {"type": "AverageValue", "averageValue": _Quoted(cluster.queue_milliseconds)}
        pods = {"metric": {"name": QUEUE_METRIC}, "target": target}
        autoscaler["spec"]["metrics"] = [{"type": "Pods", "pods": pods}]
    autoscaler["spec"].update(minReplicas=cluster.min_replicas, maxReplicas=cluster.max_replicas)
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False).encode()


def adapter_values() -> bytes:
    """The rule by which the Prometheus adapter gives the autoscaler its metric."""
    (document,) = template("prometheus-adapter.yaml")
    document["rules"]["custom"][0]["name"]["as"] = QUEUE_METRIC
    return yaml.safe_dump(document, sort_keys=False, width=1000).encode()


def cluster_notes(container: Container, cluster: Kubernetes) -> list[str]:
    notes = []
    if not cluster.repository and not cluster.storage_class:
        notes.append(
            f"The claim '{cluster.claim}' must be ReadOnlyMany or ReadWriteMany, or replicas on "
            "other nodes cannot start. --set kubernetes.storage_class=NAME writes such a claim."
        )
    if container.packages and not cluster.image:
        notes.append(
            f"kubernetes.yaml names {container.image}. Build the Dockerfile, push it where your "
            "cluster can pull it, and give that name as --set kubernetes.image=NAME."
        )
    return notes
