import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import DEFAULT_URL, PATH, connection_options, json_option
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
@click.option("--draw", metavar="DIR", type=PATH, help="Save each photo with its boxes.")
@click.option("--font", type=PATH, help="A TrueType font for class names in other scripts.")
@click.option("--coco", metavar="FILE", type=PATH, help="Save COCO results.")
@click.option(
    "--annotations", metavar="FILE", type=PATH, help="COCO ground truth to take the ids from."
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=4,
    show_default=True,
    help="Requests in flight.",
)
@connection_options
def command(
    paths: tuple[Path, ...],
    url: str,
    name: str,
    score_threshold: float | None,
    iou_threshold: float | None,
    as_json: bool,
    draw: Path | None,
    font: Path | None,
    coco: Path | None,
    annotations: Path | None,
    **connection: Any,
) -> None:
    """Send photos and folders through a pipeline. --json prints one line for each image."""
    from tqdm import tqdm

    from preproc_gen.client import Client, ImageError
    from preproc_gen.client.client import pipeline_of
    from preproc_gen.client.folders import find_images
    from preproc_gen.client.uploads import Uploader
    from preproc_gen.headers import Refused
    from preproc_gen.heads.registry import head_named
    from preproc_gen.output import coco as coco_files
    from preproc_gen.output import lines

    files = find_images(paths)
    failures = []
    with ExitStack() as stack:
        client = stack.enter_context(Client(url, name, **connection))
        contract = pipeline_of(client).contract
        head = head_named(contract.result)
        if not head.locates and (draw or coco or (score_threshold, iou_threshold) != (None, None)):
            raise InputError(
                f"'{name}' has no detector, so there are no boxes to draw, save or filter. "
                "Generate it with --model FILE, or see its pixels with `preproc-gen preview`."
            )
        pictures = results_file = shown_from = None
        if draw:
            from preproc_gen.output.pictures import Pictures

            pictures = Pictures(draw, files, Uploader(contract.limits), head.draw, font)
        if coco:
            results_file = coco_files.CocoResults(coco, files, contract.labels, annotations)
            stack.enter_context(results_file)
            if score_threshold is None:
                (shown_from,) = contract.options["score_threshold"].default
                score_threshold = min(shown_from, coco_files.SCORE_THRESHOLD)
            if score_threshold > coco_files.SCORE_THRESHOLD:
                click.echo(
                    f"Warning: at --score-threshold {score_threshold:g}, the mAP of {coco} will "
                    f"be too low. Leave it out, to use {coco_files.SCORE_THRESHOLD}.",
                    err=True,
                )
        thresholds = {"score_threshold": score_threshold, "iou_threshold": iou_threshold}
        for file, result in zip(files, head.results(client, files, thresholds), strict=True):
            try:
                if isinstance(result, ImageError):
                    raise Refused(result.reason)
                if results_file:
                    results_file.add(file, result)
                if shown_from is not None:
                    result = head.above(result, shown_from)
                if pictures:
                    pictures.add(file, result)
                line = (
                    lines.as_json(file, head.as_json(result))
                    if as_json
                    else lines.as_text(file, head.as_text(result))
                )
            except Refused as reason:
                failures.append(f"{file}: {reason}")
                line = (
                    lines.as_json(file, {"error": str(reason)})
                    if as_json
                    else lines.as_text(file, [f"FAILED: {reason}"])
                )
            # Through tqdm, so that lines and the progress bar do not overwrite each other.
            tqdm.write(line)
    if failures:
        click.echo(
            "\n  ".join([f"{len(failures)} of {len(files)} images failed:", *failures]), err=True
        )
        sys.exit(InputError.exit_status)
