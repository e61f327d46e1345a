import signal
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.cli.options import say
from preproc_gen.protocol.errors import InputError


@click.command("deploy", cls=options.TakesImages)
@options.repository_argument
@click.option("--name", help="The pipeline, where there are several.")
@click.option(
    "--url",
    metavar="URL",
    default=options.DEFAULT_URL,
    show_default=True,
    help="Every server, with commas.",
)
@click.option(
    "--version", type=click.IntRange(1), help="The version to deploy.  [default: the newest]"
)
@click.option("--rollback", is_flag=True, help="Go back to the version that was live before.")
@click.option(
    "--keep",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="Versions to keep, with the live one.",
)
@click.option("--images", type=options.PATH, multiple=True, help="Photos to verify it on as well.")
@click.option(
    "--load-timeout",
    type=click.FloatRange(0, min_open=True),
    default=600,
    show_default=True,
    help="Seconds that a server may take to load it.",
)
@options.connection_options
def command(repository: Path, name: str | None, url: str, **flags: Any) -> None:
    """Load a version on running servers, verify it there, and only then give it the traffic."""
    if flags["rollback"] and flags["version"]:
        raise InputError("--rollback contradicts --version. Give one or the other.")

    from preproc_gen.operations.deploy import DeployOptions, deploy

    connection = options.take_connection(flags)
    # So that a half-made switch is undone, as it is on Ctrl-C.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for note in deploy(repository, name, url, connection, DeployOptions(**flags)):
            say(note)
    finally:
        signal.signal(signal.SIGTERM, before)
