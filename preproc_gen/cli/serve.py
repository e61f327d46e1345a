import math
import os
import shlex
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from preproc_gen.cli.options import (
    repository_argument,
    start_timeout_option,
)
from preproc_gen.protocol.errors import InputError, PreprocGenError

if TYPE_CHECKING:
    from preproc_gen.serving.server.local import LocalServer
    from preproc_gen.serving.server.watching import Watcher

_PORT = click.IntRange(0, 65535)
# Each restart waits twice as long as the last, unless the server had run for a while.
_LONGEST_PAUSE_SECONDS, _SETTLED_SECONDS = 30, 60


@click.command("serve")
@repository_argument
@click.option("--http-port", type=_PORT, default=8000, show_default=True)
@click.option("--grpc-port", type=_PORT, default=8001, show_default=True)
@click.option("--metrics-port", type=_PORT, default=8002, show_default=True)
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

    Port 0 picks a free one. It stops when its parent process ends, unless run under nohup.
    """
    parent = os.getppid()
    detached = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *([] if detached else [signal.SIGHUP])):
        signal.signal(number, signal.default_int_handler)

    if watch and model_control:
        raise InputError("--watch contradicts --model-control: a deploy would restart the server.")

    from preproc_gen.serving.server.local import LocalServer
    from preproc_gen.serving.server.preflight import Ports
    from preproc_gen.serving.server.watching import Watcher

    watcher, ports = (
        Watcher(repository) if watch else None,
        Ports(http_port, grpc_port, metrics_port),
    )

    wait_for_change = partial(_wait_for_change, repository, watcher, None if detached else parent)
    try:
        again, first, pause = True, True, 0.0
        while again:
            started = time.monotonic()
            try:
                # A whole restart, so that no request meets old and new steps together.
                with LocalServer(
                    repository, ports, no_driver, start_timeout, model_control
                ) as server:
                    ports, first = server.ports, False
                    _announce(server, repository)
                    again = wait_for_change(partial(_look_after, server))
            except PreprocGenError as error:
                if first or not (watch or restart):
                    raise
                if restart:
                    ran_well = time.monotonic() - started > _SETTLED_SECONDS
                    pause = 1 if ran_well else min(max(2 * pause, 1), _LONGEST_PAUSE_SECONDS)
                    click.echo(f"Error: {error}\nRestarting in {pause:g} s.", err=True)
                    again = wait_for_change(lambda: None, pause)
                else:
                    click.echo(f"Error: {error}\nWaiting for the next change.", err=True)
                    again = wait_for_change(lambda: None)
    except KeyboardInterrupt:
        click.echo("Stopped.")


def _wait_for_change(
    repository: Path,
    watcher: "Watcher | None",
    parent: int | None,
    check: Callable[[], None],
    seconds: float = math.inf,
) -> bool:
    """False once the parent has gone."""
    from preproc_gen.serving.server.preflight import check_servable

    deadline = time.monotonic() + seconds
    while parent in (None, os.getppid()):
        check()
        if time.monotonic() > deadline:
            return True
        try:
            if watcher and watcher.has_changed():
                check_servable(repository)
                click.echo("The repository has changed. Reloading.")
                return True
        except PreprocGenError as error:
            click.echo(f"Not reloaded: {error}", err=True)
        time.sleep(0.2)
    return False


def _look_after(server: "LocalServer") -> None:
    server.check_health()
    for notice in server.notices():
        # The error that follows a death says the same.
        if not notice.startswith("A worker of"):
            click.echo(f"{time.strftime('%H:%M:%S')} {notice}", err=True)


def _announce(server: "LocalServer", repository: Path) -> None:
    from preproc_gen.build.repository.manifest import find_manifest, pipeline_names
    from preproc_gen.inference.formats import kind_named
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
        if kind_named(kind_of(find_manifest(repository, name).spec).name).draws:
            lines.append(
                f"  preproc-gen infer photo.jpg --url {server.url} --name {name} --draw out"
            )
    lines.append(f"  preproc-gen audit --url {server.url} --model MODEL  (for a hand-written one)")
    click.echo("\n".join(lines))
