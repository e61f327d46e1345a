"""This module defines `preproc-gen infer`."""

import sys
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import (
    DEFAULT_URL,
    PATH,
    NumberRange,
    class_map_option,
    connection_options,
    json_option,
    open_client,
    pop_connection_options,
    repository_option,
    sigterm_as_keyboard_interrupt,
)
from preproc_gen.protocol.errors import InputError, warn

_FRACTION = NumberRange(0, 1)


@click.command("infer")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--url",
    metavar="URL",
    help="The server: HOST:PORT for gRPC, or http://HOST:PORT. Separate several with commas.  "
    f"[default: {DEFAULT_URL}]",
)
@repository_option
@click.option("--name", help="The pipeline to use.  [default: the only one]")
@click.option(
    "--score-threshold", type=_FRACTION, help="The lowest score to keep.  [default: the spec's]"
)
@click.option(
    "--iou-threshold",
    type=_FRACTION,
    help="The overlap above which NMS removes a box.  [default: the spec's]",
)
@click.option(
    "--stride", type=click.IntRange(1), default=1, help="Take every Nth frame of a video."
)
@click.option("--version", type=click.IntRange(1), help="Pin this version of the pipeline.")
@json_option
@click.option(
    "--output",
    metavar="FILE.jsonl|FILE.csv",
    type=PATH,
    help="Write the results to this file, as JSON lines or as CSV.",
)
@click.option(
    "--resume", is_flag=True, help="Continue an --output file. Only new and changed files are run."
)
@click.option(
    "--draw", metavar="DIR", type=PATH, help="Save each photo or video with its results drawn."
)
@click.option("--font", type=PATH, help="A TrueType font for --draw, such as one for Chinese.")
@click.option("--coco", metavar="FILE", type=PATH, help="Save the detections as COCO results.")
@click.option(
    "--annotations",
    metavar="FILE",
    type=PATH,
    help="The labels that give --coco its image and category ids, in any form that `eval` reads.",
)
@class_map_option
@click.option("--npy", type=PATH, help="Save embeddings in this file, or maps in this folder.")
@click.option("--normalize", is_flag=True, help="Scale each embedding to a length of 1.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    help="The number of requests in flight.  [default: 4, or with --repository one for each core]",
)
@connection_options
def command(
    paths: tuple[str, ...],
    url: str | None,
    repository: Path | None,
    name: str | None,
    concurrency: int | None,
    version: int | None,
    **flags: Any,
) -> None:
    """Send photos, folders, videos, cameras and streams through a pipeline.

    It prints one line for each photo or frame, as text or with --json as JSON.
    """
    from preproc_gen.checks.evaluate.coco_format import SCORE_THRESHOLD
    from preproc_gen.inference.options import InferOptions
    from preproc_gen.inference.run import run_all
    from preproc_gen.inference.video.reading import is_video
    from preproc_gen.inference.videos import check_videos

    connection = pop_connection_options(flags)
    videos = [path for path in paths if is_video(path)]
    photos = [path for path in paths if path not in videos]
    if flags["stride"] > 1 and not videos:
        warn("--stride has no effect on photos. It takes every Nth frame of a video.")
        flags["stride"] = 1
    options = InferOptions(**flags)
    if options.coco and (options.score_threshold or 0) > SCORE_THRESHOLD:
        warn(
            f"With --score-threshold {options.score_threshold:g}, the mAP of {options.coco} will "
            f"be too low. Leave the flag out, to use {SCORE_THRESHOLD}."
        )
    if options.resume and not options.output:
        raise InputError("--resume continues a results file. Name that file with --output.")
    check_videos(videos, options)
    # SIGTERM is handled like Ctrl-C, so that a job that a scheduler ends keeps its finished work.
    with (
        sigterm_as_keyboard_interrupt(),
        open_client(url, repository, name, connection, concurrency, version) as client,
    ):
        summary = run_all(client, photos, videos, options, connection["timeout"], repository)
    if options.output:
        click.echo(f"{options.output} has {summary.count} results.", err=True)
    if summary.failures:
        if videos:
            heading = "Failed:"
        else:
            heading = f"{len(summary.failures)} of {summary.count} images failed:"
        click.echo("\n  ".join([heading, *summary.failures]), err=True)
        sys.exit(InputError.exit_status)
