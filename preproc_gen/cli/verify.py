"""This module defines the `verify` command."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from preproc_gen.cli.options import (
    DEFAULT_REPOSITORY,
    PATH,
    CommandWithImageList,
    connection_options,
    json_option,
    repository_argument,
    start_timeout_option,
    takes_option,
)
from preproc_gen.protocol.errors import InputError


@click.command("verify", cls=CommandWithImageList)
@repository_argument
@click.option(
    "--images",
    type=PATH,
    multiple=True,
    help="Your photos, or folders of them. The check fails if the model finds nothing in them.",
)
@click.option("--name", help="The pipeline to check, if there are several.")
@click.option("--serve", is_flag=True, help="Start a local Triton, and check through it.")
@click.option(
    "--url", metavar="URL", help="Check a running Triton: HOST:PORT, or http://HOST:PORT."
)
@click.option(
    "--against", metavar="MODULE:NAME", help="Compare with your own transform. Runs its code."
)
@takes_option
@start_timeout_option
@json_option
@connection_options
def command(
    repository: Path,
    images: tuple[Path, ...],
    name: str | None,
    serve: bool,
    url: str | None,
    against: str | None,
    takes: str | None,
    start_timeout: float,
    as_json: bool,
    **connection: Any,
) -> None:
    """Compare a pipeline with an independent OpenCV and Pillow reference."""
    if serve and url:
        raise InputError("--serve contradicts --url. Give only one of them.")
    if url and repository != Path(DEFAULT_REPOSITORY) and not repository.is_dir():
        raise InputError(f"{repository} is not a model repository. Photos go after --images.")

    from preproc_gen.checks.training.transform import Transform
    from preproc_gen.checks.verify.run import verify_files, verify_serving, verify_url

    transform = Transform.load(against, takes) if against else None
    if url:
        name = name or _only_pipeline(repository, url, connection)
        report = verify_url(url, name, images, repository, connection, transform)
    elif serve:
        report = verify_serving(repository, name, images, start_timeout, transform)
    else:
        report = verify_files(repository, name, images, transform)
    if images:
        report.require_compared_results()
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    sys.exit(report.exit_status)


def _only_pipeline(repository: Path, url: str, options: dict[str, Any]) -> str | None:
    """Return the repository's only pipeline, or None to let the server's pipelines decide.

    The default folder counts only if the server has its pipeline, because it may be unrelated.
    """
    from preproc_gen.build.repository.manifest import pipeline_names
    from preproc_gen.client.connection import Connection

    names = pipeline_names(repository)
    if len(names) != 1:
        return None
    repository_source = click.get_current_context().get_parameter_source("repository")
    if repository_source is not ParameterSource.DEFAULT:
        return names[0]
    with closing(Connection(url, **options)) as connection:
        return names[0] if names[0] in connection.ready_models() else None
