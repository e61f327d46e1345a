"""This module defines the `regenerate` command."""

from pathlib import Path

import click

from preproc_gen.cli.options import print_note, repository_argument


@click.command("regenerate")
@repository_argument
@click.option("--name", help="Regenerate only this pipeline.")
@click.option("--force", is_flag=True, help="Replace generated files that you have edited.")
def command(repository: Path, name: str | None, force: bool) -> None:
    """Write a repository's pipelines again from their manifests, with this release's fixes."""
    from preproc_gen.operations.regenerate import regenerate

    for note in regenerate(repository, name, force):
        print_note(note)
    click.echo("Restart any server that runs this repository.")
