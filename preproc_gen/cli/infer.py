import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from preproc_gen.cli.options import DEFAULT_URL, PATH, connection_options, json_option
from preproc_gen.errors import InputError
from preproc_gen.tensors import WITHOUT_BOXES

_FRACTION = click.FloatRange(0, 1)


@click.command("infer")
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
@click.option(
    "--url",
    metavar="HOST:PORT",
    default=DEFAULT_URL,
    show_default=True,
    help="Several with commas.",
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
    from preproc_gen.client.folders import find_images
    from preproc_gen.export import lines
    from preproc_gen.export.coco import CocoResults

    files = find_images(paths)
    failures = []
    with ExitStack() as stack:
        client = stack.enter_context(Client(url, name, **connection))
        network = client.spec["model"] or {}
        thresholds: dict[str, Any] = {
            "score_threshold": score_threshold,
            "iou_threshold": iou_threshold,
        }
        writers: list[Any] = []
        results: Any
        if network.get("decoder") not in WITHOUT_BOXES:
            results = client.iter_detect(files, **thresholds)
        elif draw or coco or (score_threshold, iou_threshold) != (None, None):
            raise InputError(
                f"'{name}' has no detector, so there are no boxes to draw, save or filter. "
                "Generate it with --model FILE, or see its pixels with `preproc-gen preview`."
            )
        elif network.get("decoder") == "classifier":
            results = client.iter_classify(files)
        else:
            results = client.iter_outputs(files) if network else client.iter_preprocess(files)
        if draw:
            from preproc_gen.export.pictures import Pictures

            writers.append(Pictures(draw, files, client.spec, font))
        if coco:
            writers.append(
                stack.enter_context(CocoResults(coco, files, network["labels"], annotations))
            )
        for file, result in zip(files, results, strict=True):
            if isinstance(result, ImageError):
                failures.append(str(result))
            else:
                for writer in writers:
                    writer.add(file, result)
            # Through tqdm, so that lines and the progress bar do not overwrite each other.
            tqdm.write(lines.as_json(file, result) if as_json else lines.as_text(file, result))
    if failures:
        click.echo(
            "\n  ".join([f"{len(failures)} of {len(files)} images failed:", *failures]), err=True
        )
        sys.exit(InputError.exit_status)
