import sys
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import (
    DEFAULT_URL,
    PATH,
    connection_options,
    json_option,
    take_connection,
)
from preproc_gen.errors import InputError

_FRACTION = click.FloatRange(0, 1)


@click.command("infer")
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
@click.option(
    "--url",
    metavar="URL",
    default=DEFAULT_URL,
    show_default=True,
    help="HOST:PORT for gRPC, or http://HOST:PORT. Several with commas.",
)
@click.option("--name", default="letterbox", show_default=True, help="The pipeline.")
@click.option("--score-threshold", type=_FRACTION, help="Instead of the spec's.")
@click.option("--iou-threshold", type=_FRACTION, help="Instead of the spec's.")
@json_option
@click.option("--draw", metavar="DIR", type=PATH, help="Save each photo with what was found.")
@click.option("--font", type=PATH, help="A TrueType font for class names in other scripts.")
@click.option("--coco", metavar="FILE", type=PATH, help="Save COCO results.")
@click.option(
    "--annotations", metavar="FILE", type=PATH, help="COCO ground truth to take the ids from."
)
@click.option("--npy", type=PATH, help="Save embeddings in this file, or maps in this folder.")
@click.option("--normalize", is_flag=True, help="Scale each embedding to a length of 1.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=4,
    show_default=True,
    help="Requests in flight.",
)
@connection_options
def command(paths: tuple[Path, ...], url: str, name: str, concurrency: int, **flags: Any) -> None:
    """Send photos and folders through a pipeline. --json prints one line for each image."""
    from tqdm import tqdm

    from preproc_gen.client import Client
    from preproc_gen.client.folders import find_images
    from preproc_gen.inference import Wishes, infer
    from preproc_gen.output.coco import SCORE_THRESHOLD

    connection, wishes = take_connection(flags), Wishes(**flags)
    if wishes.coco and (wishes.score_threshold or 0) > SCORE_THRESHOLD:
        click.echo(
            f"Warning: at --score-threshold {wishes.score_threshold:g}, the mAP of {wishes.coco} "
            f"will be too low. Leave it out, to use {SCORE_THRESHOLD}.",
            err=True,
        )
    files, failures = find_images(paths), []
    with Client(url, name, concurrency=concurrency, **connection) as client:
        for line, failure in infer(client, files, wishes):
            # Through tqdm, so that lines and the progress bar do not overwrite each other.
            tqdm.write(line)
            if failure:
                failures.append(failure)
    if failures:
        click.echo(
            "\n  ".join([f"{len(failures)} of {len(files)} images failed:", *failures]), err=True
        )
        sys.exit(InputError.exit_status)
