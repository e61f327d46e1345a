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
    TakesImages,
    connection_options,
    json_option,
    repository_argument,
    start_timeout_option,
    takes_option,
)
from preproc_gen.protocol.errors import InputError


@click.command("verify", cls=TakesImages)
@repository_argument
@click.option("--images", type=PATH, multiple=True, help="Photos or folders to check as well.")
@click.option("--name", help="The pipeline, where there are several.")
@click.option("--serve", is_flag=True, help="Check through a Triton that is started for it.")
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
        raise InputError("--serve contradicts --url. Give one or the other.")
    if url and repository != Path(DEFAULT_REPOSITORY) and not repository.is_dir():
        raise InputError(f"{repository} is not a model repository. Photos go after --images.")

    from preproc_gen.checks.training.transform import Transform
    from preproc_gen.checks.verify.run import verify_files, verify_serving, verify_url

    files, theirs = images, Transform.load(against, takes) if against else None
    if url:
        name = name or _only_pipeline(repository, url, connection)
        report = verify_url(url, name, files, repository, connection, theirs)
    elif serve:
        report = verify_serving(repository, name, files, start_timeout, theirs)
    else:
        report = verify_files(repository, name, files, theirs)
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    sys.exit(report.exit_status)


def _only_pipeline(repository: Path, url: str, options: dict[str, Any]) -> str | None:
    """The repository's, unless that folder was not named and the server has no such pipeline."""
    from preproc_gen.build.repository.manifest import pipeline_names
    from preproc_gen.client.connection import Connection

    names = pipeline_names(repository)
    if len(names) != 1:
        return None
    if (
        click.get_current_context().get_parameter_source("repository")
        is not ParameterSource.DEFAULT
    ):
        return names[0]
    with closing(Connection(url, **options)) as connection:
        return names[0] if names[0] in connection.ready_models() else None
