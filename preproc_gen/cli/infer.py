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
    npy: Path | None,
    normalize: bool,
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
    from preproc_gen.output import arrays, lines
    from preproc_gen.output import coco as coco_files

    files = find_images(paths)
    failures = []
    with ExitStack() as stack:
        client = stack.enter_context(Client(url, name, **connection))
        contract = pipeline_of(client).contract
        head = head_named(contract.result)
        offered = {
            "--draw": (draw, head.draws),
            "--coco": (coco, head.locates),
            "--score-threshold": (score_threshold, head.locates),
            "--iou-threshold": (iou_threshold, head.locates),
            "--npy": (npy, head.saves),
            "--normalize": (normalize or None, head.saves == "rows"),
        }
        for flag, (value, applies) in offered.items():
            if value is not None and not applies:
                raise InputError(
                    f"{flag} does not apply to '{name}', which returns {contract.result}. Generate "
                    "it with another --model or --decoder, or see its pixels with `preview`."
                )
        saved: arrays.Rows | arrays.Each | None = None
        if npy:
            saved = (
                stack.enter_context(arrays.Rows(npy))
                if head.saves == "rows"
                else arrays.Each(npy, files)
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
        for file, result in zip(
            files,
            head.results(client, files, thresholds if head.locates else {"normalize": normalize}),
            strict=True,
        ):
            try:
                if isinstance(result, ImageError):
                    raise Refused(result.reason)
                if results_file:
                    results_file.add(file, result)
                if shown_from is not None:
                    result = head.above(result, shown_from)
                if saved:
                    saved.add(file, head.array(result))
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
