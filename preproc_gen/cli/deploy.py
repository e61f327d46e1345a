"""This module defines `preproc-gen deploy`."""

from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.cli.compare import criteria_options, pop_criteria
from preproc_gen.protocol.errors import InputError


@click.command("deploy", cls=options.CommandWithImageList)
@options.repository_argument
@click.option("--name", help="The pipeline, where there are several.")
@click.option(
    "--url",
    metavar="URL",
    default=options.DEFAULT_URL,
    show_default=True,
    help="The address of every server, separated by commas.",
)
@click.option(
    "--version", type=click.IntRange(1), help="The version to deploy.  [default: the newest]"
)
@click.option(
    "--rollback", is_flag=True, help="Go back to the version that was live before, at once."
)
@criteria_options
@click.option(
    "--keep",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="How many versions to keep, including the live one.",
)
@click.option(
    "--load-timeout",
    type=options.NumberRange(0, min_open=True),
    help="Seconds that a server may take to load a model.  [default: 600; more for TensorRT]",
)
@options.connection_options
def command(repository: Path, name: str | None, url: str, **flags: Any) -> None:
    """Load a version on running servers, check it there, and only then give it the traffic.

    With --images, the new version must agree with the live one on those photos. A version with
    another network needs --images or --accept-changes.
    """
    if flags["rollback"] and flags["version"]:
        raise InputError("--rollback and --version each choose the version. Give only one of them.")

    from preproc_gen.operations.deploy import DeployOptions, deploy

    connection = options.pop_connection_options(flags)
    criteria = pop_criteria(flags)
    deploy_options = DeployOptions(**flags, criteria=criteria)
    # If SIGTERM arrives while the traffic is moving, the move is undone, as it is after Ctrl-C.
    with options.sigterm_as_keyboard_interrupt():
        for note in deploy(repository, name, url, connection, deploy_options):
            options.print_note(note)
