"""This module defines `preproc-gen serve`, which runs a repository on a local Triton."""

import os
import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from preproc_gen.cli.options import repository_argument, start_timeout_option
from preproc_gen.protocol.errors import InputError

if TYPE_CHECKING:
    from preproc_gen.serving.server.local import LocalServer

_PORT = click.IntRange(0, 65535)


@click.command("serve")
@repository_argument
@click.option("--http-port", type=_PORT, default=8000, show_default=True, help="The HTTP port.")
@click.option("--grpc-port", type=_PORT, default=8001, show_default=True, help="The gRPC port.")
@click.option(
    "--metrics-port", type=_PORT, default=8002, show_default=True, help="The port for Prometheus."
)
@click.option(
    "--no-driver",
    is_flag=True,
    help="Fail merged batches and warm-ups, as a container does on a host with no NVIDIA driver.",
)
@click.option("--watch", is_flag=True, help="Reload when the repository changes.")
@click.option("--restart", is_flag=True, help="Start again when Triton or a worker dies.")
@click.option("--model-control", is_flag=True, help="Let `deploy`, and any client, load models.")
@start_timeout_option
def command(
    repository: Path,
    http_port: int,
    grpc_port: int,
    metrics_port: int,
    no_driver: bool,
    watch: bool,
    restart: bool,
    model_control: bool,
    start_timeout: float,
) -> None:
    """Serve a repository on a real Triton, on loopback, without Docker.

    A port of 0 picks a free one. The server stops when this command's parent process ends, unless
    the command runs under nohup.
    """
    if watch and model_control:
        raise InputError(
            "--watch contradicts --model-control, because every deploy would restart the server. "
            "Use only one of them."
        )
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    parent = None if under_nohup else os.getppid()
    # Make each of these signals raise KeyboardInterrupt, which shuts the server down cleanly.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not under_nohup:
        signal.signal(signal.SIGHUP, signal.default_int_handler)

    try:
        from preproc_gen.serving.server.local import LocalServer
        from preproc_gen.serving.server.preflight import Ports
        from preproc_gen.serving.server.serve_loop import ServeLoop

        def new_server(ports: Ports) -> LocalServer:
            return LocalServer(repository, ports, no_driver, start_timeout, model_control)

        loop = ServeLoop(repository, watch=watch, restart=restart, parent=parent, echo=click.echo)
        loop.run(
            new_server,
            Ports(http_port, grpc_port, metrics_port),
            on_ready=lambda server: _print_banner(server, repository),
        )
    except KeyboardInterrupt:
        click.echo("Stopped.")


def _print_banner(server: "LocalServer", repository: Path) -> None:
    """Print the repository's warnings, the server's addresses, and commands to try next."""
    from preproc_gen.build.repository.manifest import find_manifest, pipeline_names
    from preproc_gen.inference.formats import format_named
    from preproc_gen.models.result_kinds.registry import kind_of
    from preproc_gen.serving.server.preflight import HOST, warnings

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
        result_kind = kind_of(find_manifest(repository, name).spec)
        if format_named(result_kind.name).can_draw:
            lines.append(
                f"  preproc-gen infer photo.jpg --url {server.url} --name {name} --draw out"
            )
    lines.append(f"  preproc-gen audit --url {server.url} --model MODEL  (for a hand-written one)")
    click.echo("\n".join(lines))
