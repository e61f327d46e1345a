import os
import shlex
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from preproc_gen.cli.options import DEFAULT_REPOSITORY, PATH, start_timeout_option

if TYPE_CHECKING:
    from preproc_gen.server.local import LocalServer

_PORT = click.IntRange(0, 65535)


@click.command("serve")
@click.argument("repository", metavar="[DIR]", type=PATH, default=DEFAULT_REPOSITORY)
@click.option("--http-port", type=_PORT, default=8000, show_default=True)
@click.option("--grpc-port", type=_PORT, default=8001, show_default=True)
@click.option("--metrics-port", type=_PORT, default=8002, show_default=True)
@click.option(
    "--no-driver",
    is_flag=True,
    help="Fail merged batches and warm-ups, as a container does on a host with no NVIDIA driver.",
)
@start_timeout_option
def command(
    repository: Path,
    http_port: int,
    grpc_port: int,
    metrics_port: int,
    no_driver: bool,
    start_timeout: float,
) -> None:
    """Serve a repository on a real Triton, on loopback, without Docker.

    Port 0 picks a free one. It stops when its parent process ends, unless run under nohup.
    """
    parent = os.getppid()
    detached = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *([] if detached else [signal.SIGHUP])):
        signal.signal(number, signal.default_int_handler)

    from preproc_gen.server.local import LocalServer
    from preproc_gen.server.preflight import Ports

    try:
        with LocalServer(
            repository, Ports(http_port, grpc_port, metrics_port), no_driver, start_timeout
        ) as server:
            _announce(server, repository)
            while detached or os.getppid() == parent:
                server.check_health()
                time.sleep(0.2)
    except KeyboardInterrupt:
        click.echo("Stopped.")


def _announce(server: "LocalServer", repository: Path) -> None:
    from preproc_gen.heads.registry import head_of
    from preproc_gen.repository.manifest import find_manifest, pipeline_names
    from preproc_gen.server.preflight import HOST, warnings

    for warning in warnings(repository):
        click.echo(f"Warning: {warning}", err=True)
    folder = shlex.quote(str(repository))
    lines = [
        f"Triton is ready: gRPC {server.url}, HTTP {HOST}:{server.ports.http}, "
        f"metrics {HOST}:{server.ports.metrics}.",
        "Stop it with Ctrl-C. Next, in another terminal:",
    ]
    for name in pipeline_names(repository):
        lines.append(f"  preproc-gen verify --url {server.url} --name {name} {folder}")
        if head_of(find_manifest(repository, name).spec).draws:
            lines.append(
                f"  preproc-gen infer photo.jpg --url {server.url} --name {name} --draw out"
            )
    lines.append(f"  preproc-gen audit --url {server.url} --model MODEL  (for a hand-written one)")
    click.echo("\n".join(lines))
