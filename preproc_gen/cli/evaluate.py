"""This module defines `preproc-gen eval`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.cli.options import PATH
from preproc_gen.protocol.errors import InputError

# These flags describe the model for --search, which repeats them in the `generate` command that it
# suggests.
_MODEL_FLAGS = ("model", "labels", "decoder", "size", "height", "width")


@click.command("eval")
@click.option(
    "--images",
    metavar="DIR",
    type=PATH,
    help="The folder of the photos, or the folder that has a subfolder for each class.",
)
@click.option(
    "--annotations",
    type=PATH,
    help="The labels: COCO JSON, a data.yaml, or a folder of YOLO labels.",
)
@click.option("--url", metavar="URL", help=f"The server.  [default: {options.DEFAULT_URL}]")
@options.repository_option
@click.option("--name", help="The pipeline to score.  [default: the only one]")
@click.option(
    "--min",
    "min_score",
    type=options.NumberRange(0, 1),
    help="Exit with status 1 if mAP, top-1 or text accuracy is lower. Classes must have names.",
)
@click.option("--search", is_flag=True, help="Find the preprocessing of --model, with no server.")
@click.option("--model", metavar="FILE", help="For --search: the ONNX file.")
@click.option("--labels", metavar="FILE|SET", help="For --search: the model's class names.")
@click.option("--decoder", metavar="NAME", help="For --search: how to read the model's outputs.")
@click.option(
    "--size", metavar="N", help="For --search: the height and width, if the model leaves them open."
)
@click.option("--height", metavar="H", help="For --search: the height alone.")
@click.option("--width", metavar="W", help="For --search: the width alone.")
@click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="For --search: any spec key under `model`.",
)
@click.option(
    "--sample",
    type=click.IntRange(1),
    default=200,
    show_default=True,
    help="For --search: the largest number of photos to use.",
)
@options.class_map_option
@options.chart_option
@options.json_option
@options.connection_options
def command(
    images: Path | None,
    annotations: Path | None,
    url: str | None,
    repository: Path | None,
    name: str | None,
    min_score: float | None,
    search: bool,
    sample: int,
    class_map: dict[str, str],
    chart: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a pipeline on labelled photos, or search for a model's preprocessing."""
    connection = options.pop_connection_options(flags)
    model_flags = []
    for flag in _MODEL_FLAGS:
        if flags[flag]:
            model_flags += [f"--{flag}", flags[flag]]
    for assignment in flags["assignments"]:
        model_flags += ["--set", assignment]
    if search and (url or repository or not flags["model"]):
        raise InputError(
            "--search runs an ONNX file with no server. Give --model, and no --url or --repository."
        )
    if model_flags and not search:
        raise InputError(f"{model_flags[0]} is for --search. To score a model, generate it first.")
    if not images and not annotations:
        raise InputError("Name the photos with --images, and their labels with --annotations.")

    from preproc_gen.checks.evaluate.run import evaluate
    from preproc_gen.checks.evaluate.search import search as run_search

    report: Any
    if search:
        layers = options.explicit_layers(None, flags)
        report = run_search(layers, model_flags, images, annotations, sample, min_score, class_map)
    else:
        with options.open_client(url, repository, name, connection) as client:
            report = evaluate(client, images, annotations, min_score, class_map)
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    if chart:
        report.save_chart(chart)
    sys.exit(report.exit_status)
