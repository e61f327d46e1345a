"""This module defines `preproc-gen remove`."""

from pathlib import Path

import click

from preproc_gen.cli import options


@click.command("remove")
@options.repository_argument
@click.option("--name", required=True, help="The pipeline to delete.")
@click.option(
    "--version",
    "versions",
    type=int,
    multiple=True,
    help="Delete only this version. Can be repeated.",
)
@click.option("--force", is_flag=True, help="Also delete generated files that you edited.")
def command(repository: Path, name: str, versions: tuple[int, ...], force: bool) -> None:
    """Delete a pipeline, or some of its versions, from a repository."""
    from preproc_gen.build.repository.removing import remove

    for note in remove(repository, name, versions, force):
        options.print_note(note)
