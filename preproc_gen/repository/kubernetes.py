"""kubernetes.yaml for a repository."""

import yaml

from preproc_gen.repository.container import Container, template
from preproc_gen.spec.model import Kubernetes


class _Quoted(str):
    """Kubernetes reads YAML 1.1 more eagerly than PyYAML: to it, 1e3 is a number and y is true."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), '"')
)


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
        pod["volumes"][0]["persistentVolumeClaim"]["claimName"] = _Quoted(cluster.claim)
    if cluster.secret:
        triton["envFrom"] = [{"secretRef": {"name": _Quoted(cluster.secret)}}]
    if container.gpu:
        triton["resources"]["limits"]["nvidia.com/gpu"] = 1
    documents[-1]["spec"].update(minReplicas=cluster.min_replicas, maxReplicas=cluster.max_replicas)
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False).encode()
