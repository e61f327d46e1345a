"""kubernetes.yaml for a repository."""

import yaml

from preproc_gen.repository.container import Container, template
from preproc_gen.spec.model import Kubernetes


def kubernetes_file(container: Container, cluster: Kubernetes) -> bytes:
    documents = template("kubernetes.yaml")
    pod = documents[0]["spec"]["template"]["spec"]
    (triton,) = pod["containers"]
    triton["image"] = container.image
    # Kubernetes expands $(NAME) in arguments, and $$ stands for a plain dollar sign.
    triton["args"] = container.command((cluster.repository or "/models").replace("$", "$$"))
    # Clients look for new replicas only when a connection ends.
    triton["args"] += ["--grpc-max-connection-age=60000", "--grpc-max-connection-age-grace=60000"]
    if cluster.repository:
        del pod["volumes"][0], triton["volumeMounts"][0]
    else:
        pod["volumes"][0]["persistentVolumeClaim"]["claimName"] = cluster.claim
    if cluster.secret:
        triton["envFrom"] = [{"secretRef": {"name": cluster.secret}}]
    if container.gpu:
        triton["resources"]["limits"]["nvidia.com/gpu"] = 1
    documents[-1]["spec"].update(minReplicas=cluster.min_replicas, maxReplicas=cluster.max_replicas)
    return yaml.safe_dump_all(documents, sort_keys=False).encode()
