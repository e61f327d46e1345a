import json
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options


@click.command("status")
@options.repository_argument
@click.option("--name", help="Only this pipeline.")
@click.option("--url", metavar="URL", help="List running servers instead, with each step's time.")
@options.json_option
@options.connection_options
def command(
    repository: Path, name: str | None, url: str | None, as_json: bool, **connection: Any
) -> None:
    """List the pipelines of a repository or a server, with their versions."""
    from preproc_gen.operations import status

    rows = (
        status.of_servers(url, name, connection) if url else status.of_repository(repository, name)
    )
    click.echo(json.dumps({"pipelines": rows}, indent=2) if as_json else status.as_text(rows))
