import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.protocol.errors import InputError, ServerError

_WATCH_SECONDS = 2


@click.command("status")
@options.repository_argument
@click.option("--name", help="Only this pipeline.")
@click.option("--url", metavar="URL", help="List running servers instead, with each step's time.")
@click.option("--metrics-url", metavar="URL", help="Where their metrics are, if not at port 8002.")
@click.option("--watch", is_flag=True, help="Print the servers' rates until Ctrl-C.")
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
    from preproc_gen.operations import status

    if metrics_url and not (url or watch):
        raise InputError("--metrics-url is for a server. Add --url.")
    if watch:
        servers = url or options.DEFAULT_URL
        with suppress(KeyboardInterrupt):
            _watch(lambda: status.of_servers(servers, name, connection, metrics_url), as_json)
        return
    if url:
        rows = status.of_servers(url, name, connection, metrics_url)
        differing = status.disagreements(repository, rows)
    else:
        rows, differing = status.of_repository(repository, name), []
    if as_json:
        click.echo(json.dumps({"pipelines": rows, "disagreements": differing}, indent=2))
    else:
        click.echo("\n\n".join([status.as_text(rows), *differing]))


def _watch(look: Callable[[], list[dict[str, Any]]], as_json: bool) -> None:
    from preproc_gen.operations import status

    before, then = look(), time.monotonic()
    if not status.rates(before, before, 1):
        raise InputError("The server has no pipeline that preproc-gen wrote.")
    while True:
        time.sleep(_WATCH_SECONDS)
        clock = time.strftime("%H:%M:%S")
        try:
            rows, now = look(), time.monotonic()
            rates = [{"time": clock} | each for each in status.rates(before, rows, now - then)]
        except ServerError as error:
            click.echo(f"{clock} {error}", err=True)
            continue
        before, then = rows, now
        if rates:
            click.echo(json.dumps({"rates": rates}) if as_json else f"{status.as_table(rates)}\n")
