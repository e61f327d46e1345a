import sys
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import (
    DEFAULT_URL,
    PATH,
    class_map_option,
    connection_options,
    json_option,
    open_client,
    repository_option,
    stopped_like_ctrl_c,
    take_connection,
)
from preproc_gen.protocol.errors import InputError, warn

_FRACTION = click.FloatRange(0, 1)


@click.command("infer")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--url",
    metavar="URL",
    help=f"HOST:PORT for gRPC, or http://HOST:PORT. Several with commas.  [default: {DEFAULT_URL}]",
)
@repository_option
@click.option("--name", help="The pipeline.  [default: letterbox, or the repository's only one]")
@click.option("--score-threshold", type=_FRACTION, help="Instead of the spec's.")
@click.option("--iou-threshold", type=_FRACTION, help="Instead of the spec's.")
@click.option(
    "--stride", type=click.IntRange(1), default=1, help="Take every Nth frame of a video."
)
@click.option("--version", type=click.IntRange(1), help="Pin this version of the pipeline.")
@json_option
@click.option(
    "--output", metavar="FILE.jsonl", type=PATH, help="Write the JSON lines to this file."
)
@click.option("--resume", is_flag=True, help="Go on with an --output file that was interrupted.")
@click.option(
    "--draw", metavar="DIR", type=PATH, help="Save each photo or video with what was found."
)
@click.option("--font", type=PATH, help="A TrueType font for class names in other scripts.")
@click.option("--coco", metavar="FILE", type=PATH, help="Save COCO results.")
@click.option(
    "--annotations", metavar="FILE", type=PATH, help="Labels, as for `eval`, to take the ids from."
)
@class_map_option
@click.option("--npy", type=PATH, help="Save embeddings in this file, or maps in this folder.")
@click.option("--normalize", is_flag=True, help="Scale each embedding to a length of 1.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    help="Requests in flight.  [default: 4, or with --repository one for each core]",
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

    --json prints one line for each image or frame.
    """
    from preproc_gen.checks.evaluate.coco_format import SCORE_THRESHOLD
    from preproc_gen.inference.options import InferOptions
    from preproc_gen.inference.run import run_all
    from preproc_gen.inference.video.reading import is_video
    from preproc_gen.inference.videos import check_videos

    connection = take_connection(flags)
    flags["as_json"] |= bool(flags["output"])
    asked = InferOptions(**flags)
    if asked.coco and (asked.score_threshold or 0) > SCORE_THRESHOLD:
        click.echo(
            f"Warning: at --score-threshold {asked.score_threshold:g}, the mAP of {asked.coco} "
            f"will be too low. Leave it out, to use {SCORE_THRESHOLD}.",
            err=True,
        )
    videos = [each for each in paths if is_video(each)]
    check_videos(videos, asked)
    if asked.resume and (not asked.output or videos or asked.coco or asked.npy):
        raise InputError(
            "--resume goes on with the photos of an --output file. It needs that flag, and takes "
            "no video, --coco or --npy."
        )
    if asked.stride > 1 and not videos:
        warn("--stride has no effect on photos. It takes every Nth frame of a video.")
    # So that a job that is ended keeps its finished work, as one does after Ctrl-C.
    with (
        stopped_like_ctrl_c(),
        open_client(url, repository, name, connection, concurrency, version) as client,
    ):
        photos = [each for each in paths if each not in videos]
        count, failures = run_all(client, photos, videos, asked, connection["timeout"])
    if asked.output:
        click.echo(f"{asked.output} has {count} results.", err=True)
    if failures:
        heading = "Failed:" if videos else f"{len(failures)} of {count} images failed:"
        click.echo("\n  ".join([heading, *failures]), err=True)
        sys.exit(InputError.exit_status)
