"""This module defines `preproc-gen doctor`."""

import json
import sys
from pathlib import Path

import click

from preproc_gen.cli import options


@click.command("doctor")
@options.repository_argument
@click.option(
    "--triton",
    metavar="TAG",
    help="The tag of Triton's image to check for.  [default: the repository's]",
)
@options.json_option
def command(repository: Path, triton: str | None, as_json: bool) -> None:
    """Check a repository and this host, before you pull Triton's image."""
    from preproc_gen.operations.doctor import checkup
    from preproc_gen.operations.host import examine

    report = checkup(repository, triton, examine())
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    sys.exit(report.exit_status)
