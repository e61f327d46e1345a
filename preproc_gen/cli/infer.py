import sys
from itertools import chain
from typing import Any

import click

from preproc_gen.cli.options import (
    DEFAULT_URL,
    PATH,
    class_map_option,
    connection_options,
    json_option,
    take_connection,
)
from preproc_gen.errors import InputError, warn

_FRACTION = click.FloatRange(0, 1)


@click.command("infer")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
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
@click.option(
    "--stride", type=click.IntRange(1), default=1, help="Take every Nth frame of a video."
)
@click.option("--version", type=click.IntRange(1), help="Pin this version of the pipeline.")
@json_option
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
    default=4,
    show_default=True,
    help="Requests in flight.",
)
@connection_options
def command(
    paths: tuple[str, ...],
    url: str,
    name: str,
    concurrency: int,
    stride: int,
    version: int | None,
    **flags: Any,
) -> None:
    """Send photos, folders, videos, cameras and streams through a pipeline.

    --json prints one line for each image or frame.
    """
    from tqdm import tqdm

    from preproc_gen.client import Client
    from preproc_gen.client.client import pipeline_of
    from preproc_gen.client.folders import find_images
    from preproc_gen.client.uploads import Uploader
    from preproc_gen.inference.options import Wishes
    from preproc_gen.inference.photos import infer
    from preproc_gen.inference.videos import check_videos, infer_video
    from preproc_gen.output.coco import SCORE_THRESHOLD
    from preproc_gen.video.reading import is_video

    connection, wishes = take_connection(flags), Wishes(**flags)
    if wishes.coco and (wishes.score_threshold or 0) > SCORE_THRESHOLD:
        click.echo(
            f"Warning: at --score-threshold {wishes.score_threshold:g}, the mAP of {wishes.coco} "
            f"will be too low. Leave it out, to use {SCORE_THRESHOLD}.",
            err=True,
        )
    videos, others = (
        [each for each in paths if is_video(each)],
        [each for each in paths if not is_video(each)],
    )
    check_videos(videos, wishes)
    if stride > 1 and not videos:
        warn("--stride has no effect on photos. It takes every Nth frame of a video.")
    failures, count = [], 0
    with Client(url, name, concurrency=concurrency, version=version, **connection) as client:
        files = find_images(others, Uploader.of(pipeline_of(client).contract).takes_arrays)
        runs = [infer(client, files, wishes)] if files else []
        runs += [
            infer_video(client, each, wishes, stride, connection["timeout"]) for each in videos
        ]
        for line, failure in chain(*runs):
            # Through tqdm, so that lines and the progress bar do not overwrite each other.
            tqdm.write(line)
            sys.stdout.flush()
            count += 1
            if failure:
                failures.append(failure)
    if failures:
        heading = "Failed:" if videos else f"{len(failures)} of {count} images failed:"
        click.echo("\n  ".join([heading, *failures]), err=True)
        sys.exit(InputError.exit_status)
