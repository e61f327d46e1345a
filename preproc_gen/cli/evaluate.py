import json
import sys
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli import options
from preproc_gen.cli.options import PATH
from preproc_gen.protocol.errors import InputError

_OF_THE_MODEL = ("model", "labels", "decoder", "size", "height", "width")


@click.command("eval")
@click.option("--images", metavar="DIR", type=PATH, help="The photos, or a folder for each class.")
@click.option(
    "--annotations", type=PATH, help="COCO JSON, a data.yaml, or a folder of YOLO labels."
)
@click.option("--url", metavar="URL", help=f"The server.  [default: {options.DEFAULT_URL}]")
@options.repository_option
@click.option("--name", help="The pipeline.  [default: letterbox, or the repository's only one]")
@click.option("--min", "least", type=click.FloatRange(0, 1), help="Fail under this mAP or top-1.")
@click.option("--search", is_flag=True, help="Find the preprocessing of --model, with no server.")
@click.option("--model", metavar="FILE", help="The ONNX file to search for.")
@click.option("--labels", metavar="FILE|SET", help="Its class names.")
@click.option("--decoder", metavar="NAME", help="How to read its outputs.")
@click.option("--size", metavar="N", help="Its height and width, where they are open.")
@click.option("--height", metavar="H", help="Its height.")
@click.option("--width", metavar="W", help="Its width.")
@click.option(
    "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="A key under `model`."
)
@click.option(
    "--sample",
    type=click.IntRange(1),
    default=200,
    show_default=True,
    help="The most photos to search on.",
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
    least: float | None,
    search: bool,
    sample: int,
    class_map: dict[str, str],
    chart: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a pipeline on labelled photos, or search for a model's preprocessing."""
    connection = options.take_connection(flags)
    words = [word for key in _OF_THE_MODEL if flags[key] for word in (f"--{key}", flags[key])]
    words += [word for each in flags["assignments"] for word in ("--set", each)]
    if search and (url or repository or not flags["model"]):
        raise InputError(
            "--search runs a file here. Give it --model, and no --url or --repository."
        )
    if words and not search:
        raise InputError(f"{words[0]} is for --search. To score a model, generate it first.")
    if not images and not annotations:
        raise InputError("Name the photos with --images, and their labels with --annotations.")

    from preproc_gen.checks.evaluate.run import evaluate
    from preproc_gen.checks.evaluate.search import search as run_search

    report: Any
    if search:
        layers = options.explicit_layers(None, flags)
        report = run_search(layers, words, images, annotations, sample, least, class_map)
    else:
        with options.open_client(url, repository, name, connection) as client:
            report = evaluate(client, images, annotations, least, class_map)
    click.echo(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())
    if chart:
        report.save_chart(chart)
    sys.exit(report.exit_status)
