"""This module runs a real Kubernetes API server on loopback. It has no node, so no pod runs."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from preproc_gen.serving.server.preflight import Ports, find_free_ports
from tests.support.commands import eventually


def require(*programs):
    """Skip the test if a program is missing. With CI set, fail it instead."""
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"needs {', '.join(missing)}; .ci/run shows how to install them")


@dataclass
class Kubectl:
    """Runs kubectl against the test's server, and never against a cluster of the user's."""

    folder: Path
    namespace: str = "default"

    def run(self, *arguments, stdin=None):
        """Run kubectl, and return the finished process, whether or not it succeeded."""
        options = [f"--kubeconfig={self.folder / 'config'}", f"--cache-dir={self.folder / 'cache'}"]
        options += [f"--namespace={self.namespace}", "--warnings-as-errors"]
        command = ["kubectl", *options, *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)

    def __call__(self, *arguments, stdin=None):
        """Return the output of a command that must succeed without a warning."""
        result = self.run(*arguments, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def objects(self, *arguments):
        """Return the objects that a command prints, by kind."""
        items = json.loads(self(*arguments, "--output=json"))["items"]
        return {item["kind"]: item for item in items}

    def restricted_namespace(self):
        """Create a namespace at the `restricted` Pod Security level, and return its kubectl."""
        name = f"test-{secrets.token_hex(4)}"
        # Only pods are refused by `enforce`. `warn` also covers a Deployment's pod template.
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        items = [
            {"kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}},
        ]
        kubectl = Kubectl(self.folder, name)
        documents = "".join(json.dumps({"apiVersion": "v1", **item}) for item in items)
        kubectl("create", "--validate=false", "--filename=-", stdin=documents)
        return kubectl


@contextmanager
def api_server(folder):
    """Run etcd and kube-apiserver with their files in `folder`, and yield a `Kubectl`."""
    require("etcd", "kube-apiserver", "kubectl", "openssl")
    client_port, peer_port, api_port = find_free_ports(Ports())
    etcd_url, peer_url = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    token = secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True)
    server = {
        "server": f"https://127.0.0.1:{api_port}",
        "certificate-authority": "certificates/apiserver.crt",
    }
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))
    etcd = [
        "etcd",
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]
    apiserver = [
        "kube-apiserver",
        f"--etcd-servers={etcd_url}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={api_port}",
        "--cert-dir=certificates",
        "--token-auth-file=tokens.csv",
        "--anonymous-auth=false",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=https://127.0.0.1",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    ]
    kubectl = Kubectl(folder)
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        processes = []
        for command in (etcd, apiserver):
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)

        def is_ready():
            log_path = folder / "log"
            assert all(process.poll() is None for process in processes), log_path.read_text()
            # Starting kubectl is costly, so first wait for the server to say that it listens.
            is_listening = "Serving securely" in log_path.read_text()
            return is_listening and kubectl.run("get", "--raw=/readyz").returncode == 0

        eventually(is_ready, 180)
        yield kubectl
