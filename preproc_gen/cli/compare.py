"""This module defines `preproc-gen compare`, and the options that `deploy` shares with it."""

import json
import sys
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from preproc_gen.cli import options
from preproc_gen.protocol.errors import InputError, warn

if TYPE_CHECKING:
    from preproc_gen.checks.compare.run import Criteria


# These options say which photos to compare on, and what passes.
criteria_options = options.combine_options(
    click.option(
        "--images", type=options.PATH, multiple=True, help="Photos, or folders of them, to run on."
    ),
    click.option(
        "--annotations",
        type=options.PATH,
        help="Labels to score both pipelines on, in any format that `eval` reads.",
    ),
    options.class_map_option,
    click.option(
        "--max-drop",
        metavar="POINTS",
        type=options.NumberRange(0, 100),
        default=1.0,
        show_default=True,
        help="The largest loss of accuracy that passes. From 0.40 to 0.38 mAP is 2 points.",
    ),
    click.option(
        "--min-agreement",
        metavar="FRACTION",
        type=options.NumberRange(0, 1),
        default=0.5,
        show_default=True,
        help="The fraction of the results that must agree.",
    ),
    click.option(
        "--accept-changes",
        is_flag=True,
        help="Allow other results, and removed endpoints, outputs or labels. --max-drop still "
        "applies.",
    ),
)


def pop_criteria(flags: dict[str, Any]) -> "Criteria":
    """Remove the values of `criteria_options` from the flags, and return them."""
    from preproc_gen.checks.compare.run import Criteria

    return Criteria(**{field.name: flags.pop(field.name) for field in fields(Criteria)})


@click.command("compare", cls=options.CommandWithImageList)
@click.argument("baseline", metavar="[BASELINE]", default=options.DEFAULT_REPOSITORY)
@click.argument("candidate", metavar="[CANDIDATE]", required=False)
@click.option("--name", help="The pipeline, where there are several.")
@click.option("--candidate-name", help="The candidate's pipeline, if it has another name.")
@click.option(
    "--baseline-version",
    type=click.IntRange(1),
    help="The baseline's version.  [default: the live one]",
)
@click.option(
    "--candidate-version",
    type=click.IntRange(1),
    help="The candidate's version.  [default: the newest; the live one of a second pipeline]",
)
@criteria_options
@options.json_option
@options.connection_options
def command(
    baseline: str,
    candidate: str | None,
    name: str | None,
    candidate_name: str | None,
    baseline_version: int | None,
    candidate_version: int | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run two pipelines on your photos, and fail if the candidate cannot replace the baseline.

    BASELINE and CANDIDATE are each a repository, which runs here on the CPU, or the address of a
    server, such as localhost:8001. Without CANDIDATE, the newest version in BASELINE is compared
    with the live one.
    """
    if not flags["images"] and not flags["annotations"]:
        raise InputError("There is nothing to compare on. Name some photos with --images.")

    from preproc_gen.checks.compare.run import compare, find_photos
    from preproc_gen.checks.compare.sides import Location, open_sides

    connection = options.pop_connection_options(flags)
    criteria = pop_criteria(flags)
    old = Location(baseline, name, baseline_version)
    new = Location(candidate or baseline, candidate_name or name, candidate_version)
    if not old.is_server and not new.is_server:
        _warn_of_connection_flags(connection)
    is_one_pipeline = candidate is None and candidate_name is None
    with open_sides(old, new, is_one_pipeline, connection) as (old_side, new_side):
        photos = find_photos(old_side.description, criteria)
        report = compare(old_side, new_side, photos, criteria)
        click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    sys.exit(report.exit_status)


def _warn_of_connection_flags(connection: dict[str, Any]) -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        source = context.get_parameter_source(str(parameter.name))
        if parameter.name in connection and source is click.core.ParameterSource.COMMANDLINE:
            warn(f"{parameter.opts[-1]} has no effect, because neither side is a server.")
