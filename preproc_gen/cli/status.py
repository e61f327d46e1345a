"""This module defines `preproc-gen status`."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.protocol.errors import InputError, ServerError

_WATCH_SECONDS = 2


@click.command("status")
@options.repository_argument
@click.option("--name", help="Show only this pipeline.")
@click.option(
    "--url", metavar="URL", help="Show what these servers run, with their traffic and readiness."
)
@click.option(
    "--metrics-url", metavar="URL", help="The servers' metrics, if they are not on port 8002."
)
@click.option("--watch", is_flag=True, help="Print the servers' requests a second until Ctrl-C.")
@options.json_option
@options.connection_options
def command(
    repository: Path,
    name: str | None,
    url: str | None,
    metrics_url: str | None,
    watch: bool,
    as_json: bool,
    **connection: Any,
) -> None:
    """List the pipelines of a repository or a server, with their versions."""
    from preproc_gen.operations import status, status_text

    if metrics_url and not (url or watch):
        raise InputError("--metrics-url describes a server, but none is named. Add --url.")
    read_servers = partial(
        status.server_rows, url or options.DEFAULT_URL, name, connection, metrics_url
    )
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(read_servers, as_json)
        return
    if url:
        rows = read_servers()
        disagreements = status.disagreements(repository, rows)
    else:
        rows, disagreements = status.repository_rows(repository, name), []
    if as_json:
        click.echo(json.dumps({"pipelines": rows, "disagreements": disagreements}, indent=2))
    else:
        click.echo("\n\n".join([status_text.as_text(rows), *disagreements]))


def _watch(read_servers: Callable[[], list[dict[str, Any]]], as_json: bool) -> None:
    """Keep printing each pipeline's requests a second. Only the first reading's error is raised."""
    from preproc_gen.operations import status, status_text

    previous_rows, previous_time = read_servers(), time.monotonic()
    # Comparing the first reading with itself checks it. If the metrics cannot be read, this raises.
    if not status.rates(previous_rows, previous_rows, seconds=1):
        raise InputError("The server has no pipeline that preproc-gen wrote. Check --url.")
    while True:
        time.sleep(_WATCH_SECONDS)
        clock = time.strftime("%H:%M:%S")
        try:
            rows, now = read_servers(), time.monotonic()
            rates = status.rates(previous_rows, rows, now - previous_time)
        except ServerError as error:
            click.echo(f"{clock} {error}", err=True)
            continue
        previous_rows, previous_time = rows, now
        rates = [{"time": clock} | row for row in rates]
        if not rates:
            continue
        if as_json:
            click.echo(json.dumps({"rates": rates}))
        else:
            click.echo(f"{status_text.as_table(rates)}\n")
