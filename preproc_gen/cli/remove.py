from pathlib import Path

import click

from preproc_gen.cli import options
from preproc_gen.cli.options import say


@click.command("remove")
@options.repository_argument
@click.option("--name", required=True, help="The pipeline.")
@click.option("--version", "numbers", type=int, multiple=True, help="Only this version.")
@click.option("--force", is_flag=True, help="Delete generated files that you have edited too.")
def command(repository: Path, name: str, numbers: tuple[int, ...], force: bool) -> None:
    """Delete a pipeline's own files from a repository."""
    from preproc_gen.build.repository.removing import remove

    for note in remove(repository, name, numbers, force):
        say(note)
